package ptxsim

import (
	"encoding/binary"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// A function is a parsed module, which has one entry.
type function struct {
	code      []*instruction
	params    []string       // names, in order
	registers map[string]int // numbered from 0, special ones included
	labels    map[string]int
	symbols   map[string]uint64 // addresses of arrays, each in its own space
	constants []byte

	clusterSize int

	// ownOrder says that the code orders its accesses to shared memory by other means than barriers
	// of the whole block, which is more than the check for races can follow.
	ownOrder bool
}

// An instruction is one line of code.
type instruction struct {
	function *function
	text     string
	words    []string // the opcode and its modifiers
	operands []operand
	guard    *operand
	step     step
}

// An operand is a register, an immediate, a name, a {vector} or an [address].
type operand struct {
	register  int
	immediate *lanes
	name      string // of a label or a parameter
	negated   bool   // a predicate written !p

	parts  []operand // of a vector; or the base of an address, and whatever else is in its brackets
	offset int       // of an address
}

// A step runs an instruction for the lanes in mask.
type step func(w *warp, mask uint32)

// decoders has the instruction set, by the start of the opcode. The longest match wins.
var decoders = map[string]func(*instruction) step{}

// define adds an opcode such as "add" or "cp.async.bulk". Its decoder runs once for each line that
// has the opcode, and calls faultf if the line is beyond it.
func define(opcode string, decode func(*instruction) step) { decoders[opcode] = decode }

// A fault is the panic with which decoders and steps report an error.
type fault string

func faultf(format string, args ...any) { panic(fault(fmt.Sprintf(format, args...))) }

// catch, when deferred, turns a fault into an error that says where it happened.
func catch(err *error, where func() string) {
	switch r := recover().(type) {
	case nil:
	case fault:
		*err = fmt.Errorf("%s: %s", where(), r)
	default:
		panic(r)
	}
}

func (in *instruction) has(word string) bool { return slices.Contains(in.words[1:], word) }

// kind returns the type that the opcode ends in, or has that many words before its end.
func (in *instruction) kind(back int) kind { return kindOf(in.words[len(in.words)-1-back]) }

// list returns the parts of a vector, or else the operand alone.
func (o operand) list() []operand {
	if o.parts != nil {
		return o.parts
	}
	return []operand{o}
}

func parse(source string) (f *function, err error) {
	f = &function{registers: map[string]int{}, labels: map[string]int{}, symbols: map[string]uint64{"shared": 0}}
	f.clusterSize = 1
	var line string
	defer catch(&err, func() string { return line })
	for line = range strings.Lines(source) {
		switch line = strings.Trim(line, " \t\n;,"); {
		case strings.HasPrefix(line, ".param"):
			name, _, _ := strings.Cut(line[strings.LastIndex(line, " ")+1:], "[")
			f.params = append(f.params, name)
		case strings.HasPrefix(line, ".const"):
			f.table(line)
		case strings.HasPrefix(line, ".reqnctapercluster"):
			f.clusterSize = int(f.operand(strings.Fields(line)[1]).immediate[0])
		case strings.HasSuffix(line, ":"):
			f.labels[line[:len(line)-1]] = len(f.code)
		case line != "" && !strings.ContainsAny(line[:1], ".(){}/"):
			f.code = append(f.code, f.instruction(line))
		}
	}
	for _, in := range f.code {
		line = in.text
		for n := len(in.words); in.step == nil; n-- {
			if n == 0 {
				faultf("unknown instruction")
			}
			if decode := decoders[strings.Join(in.words[:n], ".")]; decode != nil {
				in.step = decode(in)
			}
		}
	}
	return f, nil
}

// table reads ".const .u64 name[n] = {a, b}".
func (f *function) table(line string) {
	name, _, _ := strings.Cut(strings.Fields(line)[2], "[")
	f.symbols[name] = uint64(len(f.constants))
	for _, word := range f.operand(line[strings.Index(line, "{"):]).parts {
		f.constants = binary.LittleEndian.AppendUint64(f.constants, word.immediate[0])
	}
}

func (f *function) instruction(line string) *instruction {
	in := &instruction{function: f, text: line}
	if line[0] == '@' {
		var guard string
		guard, line, _ = strings.Cut(line[1:], " ")
		in.guard = new(f.operand(guard))
	}
	opcode, rest, _ := strings.Cut(line, " ")
	in.words, in.operands = strings.Split(opcode, "."), f.operands(rest)
	return in
}

// operands splits a list at the commas that are outside brackets.
func (f *function) operands(text string) []operand {
	var list []operand
	depth, start := 0, 0
	for i := range len(text) {
		switch text[i] {
		case '[', '{':
			depth++
		case ']', '}':
			depth--
		case ',':
			if depth == 0 {
				list, start = append(list, f.operand(text[start:i])), i+1
			}
		}
	}
	if text != "" {
		list = append(list, f.operand(text[start:]))
	}
	return list
}

func (f *function) operand(text string) operand {
	text = strings.TrimSpace(text)
	switch text[0] {
	case '!':
		o := f.operand(text[1:])
		o.negated = true
		return o
	case '%', '_':
		if _, ok := f.registers[text]; !ok {
			f.registers[text] = len(f.registers)
		}
		return operand{register: f.registers[text]}
	case '{':
		return operand{parts: f.operands(text[1 : len(text)-1])}
	case '[':
		inside, offset := text[1:len(text)-1], 0
		if base, rest, ok := strings.Cut(inside, "+"); ok {
			number, others, _ := strings.Cut(rest, ",")
			inside, offset = strings.TrimSuffix(base+","+others, ","), int(f.operand(number).immediate[0])
		}
		return operand{parts: f.operands(inside), offset: offset}
	}
	if address, ok := f.symbols[text]; ok {
		return operand{immediate: splat(address)}
	}
	if strings.HasPrefix(text, "0f") || strings.HasPrefix(text, "0d") {
		text = "0x" + text[2:]
	}
	if n, err := strconv.ParseUint(text, 0, 64); err == nil {
		return operand{immediate: splat(n)}
	}
	if n, err := strconv.ParseInt(text, 0, 64); err == nil {
		return operand{immediate: splat(uint64(n))}
	}
	return operand{name: text}
}
