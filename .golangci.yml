version: "2"
linters:
  default: standard
  disable:
    - govet # CI runs go vet itself
  enable:
    - errorlint
    - misspell
    - revive
    - unconvert
  settings:
    misspell:
      locale: UK
      mode: restricted
      ignore-rules: [centered, maximize, minimize, normalize, serialization, standardize, synchronize] # exported names, and those of C
    revive:
      rules:
        - name: exported
        - name: package-comments
        - name: error-return
        - name: error-strings
        - name: indent-error-flow
        - name: receiver-naming
        - name: var-declaration
  exclusions:
    generated: strict
    presets:
      - std-error-handling
formatters:
  enable:
    - gofmt
