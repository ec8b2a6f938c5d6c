module github.com/weft-ml/weft/backend/cpu/internal/simd/gen

go 1.26.0

require (
	github.com/mmcloughlin/avo v0.6.0
	github.com/weft-ml/weft v0.0.0
)

require github.com/x448/float16 v0.8.4 // indirect

require (
	golang.org/x/mod v0.44.0 // indirect
	golang.org/x/sync v0.25.0 // indirect
	golang.org/x/tools v0.54.0 // indirect
)

replace github.com/weft-ml/weft => ../../../../..
