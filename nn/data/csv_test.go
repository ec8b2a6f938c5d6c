package data_test

import (
	"fmt"
	"math"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/weft-ml/weft/encoding/array"
	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/nn/data"
)

func ExampleParseCSV() {
	table, _ := data.ParseCSV(strings.NewReader("Harvest\n\nfruit;kg\npear;1,5\nfig;NA\napple;2\n"))
	_, err := table.Numbers("kg")
	fmt.Println(err)

	table, _ = table.DropMissing("kg")
	x, _ := table.Numbers("kg")
	y, classes, _ := table.Classes("fruit")
	fmt.Println(show(x), show(y), classes)
	// Output:
	// line 5, column 2 ("kg"): the value is missing; use DropMissing or FillMissing
	// f32[2 1][1.5 2] i64[2][1 0] [apple pear]
}

func show(a array.Array) string {
	values, _ := array.ToSlice[float32](a)
	return fmt.Sprint(a) + fmt.Sprint(values)
}

func parse(t *testing.T, text string, options ...data.CSVOption) *data.Table {
	t.Helper()
	table, err := data.ParseCSV(strings.NewReader(text), options...)
	testenv.Must(t, err)
	return table
}

func numbers(text string, columns []string, options ...data.CSVOption) (string, error) {
	table, err := data.ParseCSV(strings.NewReader(text), options...)
	if err != nil {
		return "", err
	}
	a, err := table.Numbers(columns...)
	return show(a), err
}

var forms = map[string]string{
	"clean":                 "name,x,y\na,1.5,-2\nb,3,1000\n",
	"BOM and CRLF":          "\ufeffname,x,y\r\na,1.5,-2\r\nb,3,1000",
	"semicolons":            "name;x;y\na;1.5;-2\nb;3;1000\n",
	"decimal commas":        "name;x;y\na;1,5;-2,0\nb;3,0;1.000,0\n",
	"German thousands":      "name;x;y\na;1,5;-2\nb;3;1.000\n",
	"French thousands":      "name\tx\ty\na\t1,5\t\u22122\nb\t3\t1\u202f000\n",
	"English thousands":     "name,x,y\na,1.5,-2\nb,3,\"1,000\"\n",
	"quoted commas":         "name,x,y\na,\"1,5\",-2\nb,3,1E+03\n",
	"quotes":                "\"name\", \"x\",\"y\"\n\"a,\"\"b\"\"\n\nc\",\"1.5\",-2\n5\" nail,3,1000\n",
	"pipes":                 "name | x | y\na | 1.5 | -2\nb | 3 | 1000\n",
	"aligned":               "name   x     y\n a   1.5    -2\n b     3  1000 \n",
	"titles":                "Results, 2024\n\nname,x,y\n\na,1.5,-2\n  \nb,3,1000\n,,\n",
	"wordy title":           "Plots a, b, c, d, e, f, g and h\nx,y\n1.5,-2\n3,1000\n",
	"padded notes":          "Results,,\nRows,2,\n,,\nname,x,y\na,1.5,-2\nb,3,1000\n",
	"many notes":            "By: me\nDate,2024-01-02\nTool,v1\nSite,A\nKind,B\nname,x,y,z,w\na,1.5,-2,0,0\nb,3,1000,0,0\n",
	"groups":                ",size,size\nname,x,y\na,1.5,-2\nb,3,1000\n",
	"sep line":              "sep=:\nname:x:y\na:1.5:-2\nb:3:1000\n",
	"trailing separator":    "name,x,y\na,1.5,-2,\nb,3,1000,\n",
	"names' spelling":       "Name, X ,(Y)\na,1.5,-2\nb,3,1000\n",
	"pandas' index":         ",x,y\n0,1.5,-2\n1,3,1000\n",
	"numpy.savetxt":         "# made by a tool\n# x y\n1.5e+00 -2e+00\n3e+00 1e+03\n",
	"fence":                 "```csv\nx,y\n1.5,-2\n3,1000\n```\n",
	"wide title":            "Results, 2024\n\nx,y\n1.5,-2\n3,1000\n",
	"comment under a title": "Results\n# by me, today\nx,y\n1.5,-2\n3,1000\n",
	"comments above":        "# by \"me, today\n#v2\n\nx,y\n1.5,-2\n3,1000\n",
	"ids with a hash":       "#,x,y\n#1,1.5,-2\n#2,3,1000\n",
	"UTF-16":                "\xff\xfex\x00\t\x00y\x00\r\x001\x00.\x005\x00\t\x00-\x002\x00\r\x003\x00\t\x001\x00e\x003\x00",
	"R without row names":   "\"name\" \"x\" \"y\"\n\"a b\" 1.5 -2\n\"c\" 3 1000\n",
	"gaps between tabs":     "name\tnote\tx\ty\n\t\t1.5\t-2\nb\t\t3\t1000\n",
}

func TestCSVForms(t *testing.T) {
	for name, text := range forms {
		if got, err := numbers(text, []string{"x", "y"}); got != "f32[2 2][1.5 -2 3 1000]" || err != nil {
			t.Errorf("%s: got %s, %v", name, got, err)
		}
	}
}

func TestCSVWholeTables(t *testing.T) {
	for _, c := range []struct {
		text, want string
		option     data.CSVOption
	}{
		{text: "1,2,3\n4,5,6\n", want: "f32[2 3][1 2 3 4 5 6]"},
		{text: "Title\n1,5;2,5\n3;4\n", want: "f32[2 2][1.5 2.5 3 4]"},
		{text: "x\n1.234\n7\n", want: "f32[2 1][1.234 7]"},
		{text: "7", want: "f32[1 1][7]"},
		{"x\n1,5\n2,5\n", "f32[2 1][1.5 2.5]", data.Separator(';')},
		{"x;y\n1,234;5\n", "f32[1 2][1234 5]", data.Decimal('.')},
		{"0,1,2\n0.5,1,2\n", "f32[1 3][0.5 1 2]", data.Header(true)},
		{"0,1,2\n0.5,1,2\n", "f32[2 3][0 1 2 0.5 1 2]", data.Header(false)},
		{text: "Title\n\nx\n1\n2\n", want: "f32[2 1][1 2]"},
		{"x,y\n1,2\n3,4\nTotal,6\n", "f32[2 2][1 2 3 4]", data.Totals(true)},
		{text: "#a\n#b\n1.5,2\n3,4\n", want: "f32[2 2][1.5 2 3 4]"},
		{text: "5,0,0\n2,0,255\n", want: "f32[2 3][5 0 0 2 0 255]"},
		{text: "0,0\n0.5,1.5\n", want: "f32[2 2][0 0 0.5 1.5]"},
		{text: "1.5,\n2,\n", want: "f32[2 1][1.5 2]"},
		{"x,y\n1,2\n# a, b\n#c\n3,4\n", "f32[2 2][1 2 3 4]", data.Comment('#')},
		{"\xe8\xec\xff\n1\n", "f32[1 1][1]", data.Encoding("windows-1251")},
		{"400,402\n0.5,1\n", "f32[1 2][0.5 1]", data.Header(true)},
		{"\"x\" \"y\"\n\"1\" 1.5 2.5\n", "f32[1 3][1 1.5 2.5]", data.SkipLines(1)},
		{"2024\nx,y\n1,2\n", "f32[1 2][1 2]", data.SkipLines(1)},
	} {
		if c.option == nil {
			c.option = data.SkipLines(0)
		}
		if got, err := numbers(c.text, nil, c.option); got != c.want || err != nil {
			t.Errorf("%q: got %s, %v", c.text, got, err)
		}
	}
}

func TestHeaderOfATableOfWords(t *testing.T) {
	for text, want := range map[string]string{
		",text,label\na,warp,long\nb,weft,wide\n":                "[1 text label]",
		"key,,label\na,warp,long\nb,weft,wide\n":                 "[key 2 label]",
		"Threads,,\nnote,note,label\na,warp,long\nb,weft,wide\n": "[note note label]",
	} {
		if table := parse(t, text); fmt.Sprint(table.Columns()) != want || table.Len() != 2 {
			t.Errorf("%q has the columns %q and %d rows", text, table.Columns(), table.Len())
		}
	}
}

func TestARisingFirstRowLikeTheOthersIsData(t *testing.T) {
	for _, text := range []string{"0.2,1.4,3.5,5.1\n0.2,1.4,3.0,4.9\n0.3,1.3,3.2,4.7\n", "0.5,1.0,1.5,2.0\n1.0,1.5,2.0,2.5\n1.5,2.0,2.5,3.0\n"} {
		if rows := parse(t, text).Len(); rows != 3 {
			t.Errorf("%q has %d rows", text, rows)
		}
	}
}

func TestAFirstRowThatCouldBeNamesOrData(t *testing.T) {
	for _, text := range []string{
		"Month,2018\nJan,1.5\nFeb,2.5\n", "Month;2018\nJan;1,5\nFeb;2\n", "Month,2018\nJan,15\nFeb,25\n",
		"city,1990,2000\nOslo,0.46,0.51\nRome,2.7,2.5\n", "item,2020,2019\ncash,7,5\ndebt,9,8\n", "id,1990,2000\n1,2.5,3.5\n2,3,4\n",
		"400,402,404\n0.1,0.2,0.3\n0.2,0.1,0.5\n", "400,402,404\n7,9,8\n3,4,5\n", "101,205,150\n1,2,3\n1.5,2,3\n",
		"0,1\n0.5,1.5\n2.5,3.5\n", ",0,1\n0,0.5,1.5\n1,2.5,3.5\n", "0,1\n3,4\n5,6\n", "0\n0.5\n1.5\n", "Title\n\ndose,5,10\nrat,30,40\nmouse,1,2\n",
		"400.5,401.2,402.0\n0.11,0.2,0.3\n0.2,0.15,0.5\n", "sample;1702,1;1698,3;1694,4\na;0,1;0,2;0,3\nb;0,2;0,1;0,5\n", "0.5,1.0,1.5,2.0\n0.7,1.9,1.1,2.4\n0.3,0.8,1.7,1.6\n",
		"ham\tsee you\nspam\twin now\nham\tat six\n",
	} {
		_, err := data.ParseCSV(strings.NewReader(text))
		testenv.WantError(t, err, "could be names or data", "data.Header")
		if with, without := parse(t, text, data.Header(true)), parse(t, text, data.Header(false)); with.Len() != 2 || without.Len() != 3 {
			t.Errorf("%q has %d rows with a header and %d without", text, with.Len(), without.Len())
		}
	}
	for _, text := range []string{
		"5.1,3.5,setosa\n4.9,3,setosa\n", "39,State-gov,77516,13\n50,Private,83311,9\n", "1,good\n1,fine\n", "1,2,\n3,4,5\n",
	} {
		if table := parse(t, text); table.Len() != 2 || table.Columns()[0] != "1" {
			t.Errorf("%q has the columns %q and %d rows", text, table.Columns(), table.Len())
		}
	}
}

func TestCSVErrors(t *testing.T) {
	for text, want := range map[string][]string{
		"":      {"empty"},
		"\n \n": {"no rows"},
		"x,y\n": {"header and no rows"},
		"version https://git-lfs.github.com/spec/v1\noid sha256:1\n": {"Git LFS pointer"},
		"x,y\n1,\n3,4\n":                          {"line 2, column 2", "missing"},
		"x,y\n1,2\n3,NaN\n":                       {"line 3, column 2", "missing"},
		"x\n1\n\"\"\n3\n":                         {"line 3, column 1", "missing"},
		"x,y\n1,2\n3,4%\n":                        {"line 3, column 2", `"4%" is not a number`},
		"x,y\n1,2\n3,0x10\n":                      {"line 3, column 2", "not a number"},
		"x,y\n1,2\n3,1e39\n":                      {"line 3, column 2", "too large"},
		"x,y\nmm,kg\n1,2\n3,4\n":                  {"line 2, column 1", "not a number"},
		"1,oops\n3,4\n5,6\n":                      {"line 1", "data.Header"},
		"x,y,z\n1,2,3\n4,5":                       {"line 3, column 3", "truncated"},
		"1,2\n1,2,3\n4,5,6\n":                     {"line 1, column 3", "2 fields"},
		"x,y\n1,2\n3,4,5\n":                       {"line 3, column 3", "not quoted"},
		"x,y\n1,5,2,5\n3,5,4,5\n":                 {"line 1", "2 fields"},
		"x,y\n1,2\n3,\"4\n":                       {"line 3, column 2", "never closed"},
		"x,y\n1,2\n\"3\"4,5\n":                    {"line 3, column 1", "closing quote"},
		"x;y\n1,234;5\n":                          {"line 2, column 1", "1234 or 1.234", "data.Decimal"},
		"x;y\n1.234;5\n":                          {"line 2, column 1", "data.Decimal"},
		"x;y\n1.5;5\n2,5;6\n":                     {"line 3, column 1", "than the '.' on line 2"},
		"x\n1,5\n2,5\n":                           {"line 1", "data.Separator"},
		"id,x,y\n#1,5,6\n#2,7\n#3,8,9\n":          {"line 3", "data.Comment"},
		"x,y\n1,2\n# checked\n3,4\n":              {"line 3", "data.Comment"},
		"#2,7\n#1,5,6.5\n#3,8,9\n":                {"line 1", "2 fields"},
		"\"x\" \"y\"\n\"1\" 1.5 2.5\n\"2\" 3 4\n": {"line 1", "row names", "write.table"},
		"\"x\" \"y\"\n\"1\" 1.5 2.5\n\"2\" NA 4\n\"3\" 1 2\n": {"line 1", "row names"},
		"x\ty\nant\tred\tsmall\nbee\tgold\tlarge\n":           {"line 1", "row names"},
		"x,y\n1,2\ncaf\xe9,3\n":                               {"line 3", "data.Encoding"},
		"x\x00,\x00y\x00":                                     {"line 1", "UTF-16", "data.Encoding"},
		"a,b,x\nu,v,2\nu,w,4\nTotal,,6\n":                     {"line 4", "data.Totals"},
		"x,y\n1,2\n\na,b,c\n1,2,3\n4,5,6\n":                   {"line 2", "data.SkipLines"},
		"x,y\r\r\nmm,kg\r\r\n3,4\r\r\n":                       {"line 3", "not a number"},
		"2001,2002,2003\n5,6,7\n":                             {"line 1, column 1", "data.Header"},
	} {
		_, err := numbers(text, nil)
		testenv.WantError(t, err, want...)
	}
	_, err := numbers("x,x,y\n1,2,3\n", []string{"x"})
	testenv.WantError(t, err, "columns 1 and 2")
	_, err = numbers("Date,2024-01-02\nTool,v1\n\nx,y\n1.5,-2\n", []string{"x"})
	testenv.WantError(t, err, "data.SkipLines")
	_, err = numbers("x,y\n1,2\n", []string{"z"})
	testenv.WantError(t, err, `no column is named "z"`, `"x" "y"`)
}

func TestMissingValues(t *testing.T) {
	table := parse(t, "x,y\n1,-\n,2\n3,4\n", data.MissingMarks("-"))
	filled, err := table.FillMissing(math.NaN(), "y")
	testenv.Must(t, err)
	filled, err = filled.DropMissing()
	testenv.Must(t, err)
	a, err := filled.Numbers()
	testenv.Must(t, err)
	y, err := table.Strings("y")
	testenv.Must(t, err)
	if got := fmt.Sprintf("%s %q", show(a), y); got != `f32[2 2][1 NaN 3 4] ["" "2" "4"]` {
		t.Errorf("got %s", got)
	}
}

func TestClasses(t *testing.T) {
	table := parse(t, "n,word,slip\n10,caf\u00e9,cat\n2,cafe\u0301,Cat\n2.0,bar,cat\n")
	for _, c := range []struct {
		column string
		known  []string
		want   string
	}{
		{"n", nil, "i64[3][1 0 0] [2 10]"},
		{"word", nil, "i64[3][1 1 0] [bar café]"},
		{"slip", nil, `line 3, column 3 ("slip"): "Cat" looks like`},
		{"slip", []string{"dog", "cat", "Cat"}, "i64[3][1 2 1] [dog cat Cat]"},
		{"word", []string{"café"}, `line 4, column 2 ("word"): "bar" is not one of`},
	} {
		labels, classes, err := table.Classes(c.column, c.known...)
		got := fmt.Sprint(show(labels), " ", classes)
		if err != nil {
			got = err.Error()
		}
		if !strings.HasPrefix(got, c.want) {
			t.Errorf("got %s, want %s", got, c.want)
		}
	}
}

func TestPenguins(t *testing.T) {
	for file, columns := range map[string][]string{
		"csv/penguins.csv":     {"bill_length_mm", "body_mass_g", "sex"},
		"csv/penguins_raw.csv": {"Culmen Length (mm)", "Body Mass (g)", "Sex"},
	} {
		table, err := data.ReadCSV(testenv.Data(t, file))
		testenv.Must(t, err)
		_, err = table.Numbers(columns[0])
		testenv.WantError(t, err, "penguins", "line 5", "missing")
		complete, err := table.DropMissing(columns...)
		testenv.Must(t, err)
		x, err := complete.Numbers(columns[:2]...)
		testenv.Must(t, err)
		if table.Len() != 344 || !strings.HasPrefix(show(x), "f32[333 2][39.1 3750 39.5 3800") {
			t.Errorf("%s: %d rows, and the complete ones are %.60s", file, table.Len(), show(x))
		}
	}
}

// A loop over the columns of a wide table must not go through all their names for each.
func TestAColumnIsFoundWithoutReadingEveryName(t *testing.T) {
	const width = 5000
	table := parse(t, strings.Repeat("7\t", width-1)+"8")
	allocations := testing.AllocsPerRun(1, func() {
		if a, err := table.Numbers(fmt.Sprint(width)); err != nil || show(a) != "f32[1 1][8]" {
			t.Errorf("got %v, %v", a, err)
		}
	})
	if allocations > width/10 {
		t.Errorf("%v allocations", allocations)
	}
}

func TestAFieldOfManyLinesIsNotCopiedForEach(t *testing.T) {
	field := strings.Repeat(strings.Repeat("a", 99)+"\n", 999) + "z"
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	table := parse(t, "text,x\n\""+field+"\",1\n")
	runtime.ReadMemStats(&after)
	if got, err := table.Strings("text"); err != nil || len(got) != 1 || got[0] != field {
		t.Errorf("got %.20q, %v", got, err)
	}
	if bytes := after.TotalAlloc - before.TotalAlloc; bytes > 100*uint64(len(field)) {
		t.Errorf("allocated %d bytes for a field of %d", bytes, len(field))
	}
}

func FuzzParseCSV(f *testing.F) {
	for _, text := range forms {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		table, err := data.ParseCSV(strings.NewReader(text))
		if err != nil {
			return
		}
		columns := table.Columns() // Each call reads the whole table, so a wide one is sampled.
		for some := range slices.Chunk(columns, 1+len(columns)/64) {
			column := some[len(some)-1]
			if a, err := table.Numbers(column); err == nil && a.Len() != table.Len() {
				t.Errorf("%d numbers from %d rows", a.Len(), table.Len())
			}
			if a, _, err := table.Classes(column); err == nil && a.Len() != table.Len() {
				t.Errorf("%d labels from %d rows", a.Len(), table.Len())
			}
		}
	})
}
