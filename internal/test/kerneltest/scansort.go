package kerneltest

import (
	"fmt"

	"github.com/weft-ml/weft/backend"
)

// matrix returns a dense [rows, n] operand, in row-major order or the other.
func matrix(t backend.DType, rows, n int, columnMajor bool) backend.Operand {
	if columnMajor {
		return Strided(t, 1, rows)
	}
	return Dense(t, rows, n)
}

// Scan is the running sum of each row.
func Scan(t backend.DType, rows, n int, columnMajor bool) Case {
	o := matrix(t, rows, n, columnMajor)
	return Case{Name: fmt.Sprintf("scan.%v-%d-%d-%v", t, rows, n, columnMajor), Kernel: &backend.Scan{Rows: rows, N: n, Src: o, Dst: o}}
}

// Sort orders each row of extreme values, which include many equal ones.
func Sort(t backend.DType, rows, n int, descending bool) Case {
	return Case{
		Name: fmt.Sprintf("sort.%v-%d-%d-%v", t, rows, n, descending),
		Kernel: &backend.Sort{
			Rows: rows, N: n, Descending: descending, Keys: matrix(t, rows, n, n%2 == 1), Order: matrix(backend.I64, rows, n, descending),
		},
		Data: map[int]Source{0: Extremes},
	}
}

// ScanCases has short and long rows, few and many, in every type.
func ScanCases() []Case {
	cases := []Case{Scan(backend.I32, 1, 100003, false), Scan(backend.F32, 2, 30000, false), Scan(backend.I64, 33, 1500, true)}
	for _, t := range numberTypes {
		cases = append(cases, Scan(t, 1, 1, false), Scan(t, 70, 5, false), Scan(t, 9, 200, false), Scan(t, 3, 1025, false),
			Scan(t, 5, 37, true), Scan(t, 40, 30, true))
	}
	return append(cases, Case{
		Name:   "scan-of-a-broadcast",
		Kernel: &backend.Scan{Rows: 3, N: 301, Src: Strided(backend.I32, 1, 0), Dst: Dense(backend.I32, 3, 301)},
	})
}

// SortCases has short and long rows, few and many, in every type and both directions.
func SortCases() []Case {
	cases := []Case{
		Sort(backend.F32, 2, 8200, true), Sort(backend.I64, 1, 2049, false), Sort(backend.U32, 3, 1000, false),
		Sort(backend.F64, 2, 4099, true), Sort(backend.I32, 1, 20001, false),
	}
	for _, t := range numberTypes {
		for _, descending := range []bool{false, true} {
			cases = append(cases, Sort(t, 3, 1, descending), Sort(t, 50, 10, descending), Sort(t, 2, 256, descending), Sort(t, 2, 301, descending))
		}
	}
	return cases
}
