package nnue

import (
	"bufio"
	"errors"
	"fmt"
	"math"
	"math/bits"
	"regexp"
	"strconv"
	"strings"

	"github.com/weft-ml/weft/internal/files/input"
)

const lineForm = "a line is FEN | score | result"

var results = map[string]Result{
	"0": Lost, "0-1": Lost,
	"0.5": Drawn, "1/2": Drawn, "1/2-1/2": Drawn, "½-½": Drawn,
	"1": Won, "1-0": Won,
}

var (
	zeroFraction = regexp.MustCompile(`[.,]0{1,2}$`) // three zeros could be thousands
	// A line with some of a board, or that ends in two numbers, is no title.
	dataLike = regexp.MustCompile(`([1-8PNBRQKpnbrqk]+/){3}|[|;\t] *-?\d+ *[|;\t] *\[?[01]`)
)

// ParsePosition reads a line "FEN | score | result". The score is in centipawns and the result is
// 1.0, 0.5 or 0.0, or 1-0, 1/2-1/2 or 0-1; both are from White's side. A semicolon, a tab or a
// comma may stand for the bar. For a position alone, give just the FEN.
func ParsePosition(line string) (Position, error) {
	fields := splitFields(line)
	if len(fields) == 1 {
		fields = append(fields, "0", "0.5")
	}
	return parseFields(fields)
}

func splitFields(line string) []string {
	const separators = "|;\t," // The first of these that the line has is its separator.
	separator := string(separators[max(strings.IndexFunc(separators, func(r rune) bool { return strings.ContainsRune(line, r) }), 0)])
	fields := strings.SplitN(strings.TrimRight(line, " \t"+separator), separator, 3)
	for i, f := range fields {
		fields[i] = strings.Trim(f, " \t\u00a0\"[]")
	}
	return fields
}

func parseFields(fields []string) (Position, error) {
	p, black, err := parseFEN(fields[0])
	if err != nil {
		return Position{}, fmt.Errorf("column 1: %w; %s", err, lineForm)
	}
	if len(fields) < 3 {
		return Position{}, fmt.Errorf("column %d: missing; %s", len(fields)+1, lineForm)
	}
	score, err := strconv.Atoi(zeroFraction.ReplaceAllString(strings.Replace(fields[1], "\u2212", "-", 1), ""))
	if x, e := strconv.ParseFloat(fields[1], 64); e == nil && strings.ContainsAny(fields[1], "eE") && x == float64(int16(x)) {
		score, err = int(x), nil // as numpy.savetxt writes it
	}
	if err != nil || score < -math.MaxInt16 || score > math.MaxInt16 {
		return Position{}, fmt.Errorf("column 2: the score %.20q is not a whole number of centipawns within ±32767, in plain digits", fields[1])
	}
	text := fields[2]
	if x, err := strconv.ParseFloat(strings.Replace(text, ",", ".", 1), 64); err == nil {
		text = fmt.Sprint(x)
	}
	result, ok := results[text]
	if !ok {
		return Position{}, fmt.Errorf("column 3: the result %.20q is not 1.0, 0.5 or 0.0; %s, and nothing more", fields[2], lineForm)
	}
	if black {
		score, result = -score, Won-result
	}
	p.Score, p.Result = int16(score), result
	return p, nil
}

// parseFEN reads the board and the side to move. The network sees nothing of the other fields.
func parseFEN(fen string) (p Position, black bool, err error) {
	parts := strings.Fields(fen)
	if len(parts) < 2 || parts[1] != "w" && parts[1] != "b" {
		return p, false, fmt.Errorf("%.90q is not a FEN: a board, then w or b", fen)
	}
	black = parts[1] == "b"
	ranks := strings.Split(parts[0], "/")
	if len(ranks) != 8 {
		return p, false, fmt.Errorf("the board has %d ranks", len(ranks))
	}
	for rank := range 8 { // upwards for the side to move
		text, file := ranks[7-rank], 0
		if black {
			text = ranks[rank]
		}
		for _, c := range text {
			code, n := strings.IndexRune("PNBRQKpnbrqk", c), bits.OnesCount64(p.occupied)
			switch {
			case '1' <= c && c <= '8':
				file += int(c - '0')
				continue
			case code < 0:
				return p, false, fmt.Errorf("%q is not a piece", c)
			case n == maxPieces:
				return p, false, fmt.Errorf("the board has more than %d pieces", maxPieces)
			}
			piece := Piece(code % 6)
			if (code >= 6) != black {
				piece |= Opponent
			}
			p.occupied |= 1 << (8*rank + file)
			p.pieces[n/2] |= byte(piece) << (n % 2 * 4)
			file++
		}
		if file != 8 {
			return p, false, fmt.Errorf("the rank %.20q has %d squares", text, file)
		}
	}
	err = p.findKings()
	return p, black, err
}

// maxLine is the most bytes in a line of text.
const maxLine = 64 << 20

// readText returns the positions of a text file as bulletformat records.
func readText(s *input.Stream, head []byte, encoding string) ([]byte, error) {
	if input.Sniff(head) != input.Unknown {
		return nil, input.Mistaken(head, "a file of positions")
	}
	r, err := input.Text(s, head, input.Encoding{Name: encoding, Option: "nnue.Encoding"})
	if err != nil {
		return nil, err
	}
	var records []byte
	lines := bufio.NewScanner(r)
	lines.Buffer(nil, maxLine)
	for n := 1; lines.Scan() && lines.Err() == nil; n++ {
		// Files joined by cat keep their byte-order marks, and DOS ends a file with Ctrl-Z.
		text := strings.TrimSpace(strings.Trim(lines.Text(), "\ufeff\x1a"))
		blank := strings.Trim(text, "|;,\t \"`") == "" || text[0] == '#'
		if title := records == nil && !dataLike.MatchString(text); blank || title {
			continue
		}
		p, err := parseFields(splitFields(text))
		if err != nil {
			return nil, fmt.Errorf("line %d, %w", n, err)
		}
		if int64(len(records)) == input.MaxStreamed {
			return nil, fmt.Errorf("line %d: the positions take more than the limit of %d GiB; convert them to bulletformat", n, input.MaxStreamed>>30)
		}
		records, _ = p.AppendBinary(records)
	}
	switch err := lines.Err(); {
	case errors.Is(err, bufio.ErrTooLong):
		return nil, fmt.Errorf("a line is longer than the limit of %d MiB", maxLine>>20)
	case err != nil:
		return nil, fmt.Errorf("it does not start with a bulletformat record, and as text: %w", err)
	case records == nil:
		return nil, errors.New("it is not bulletformat, and no line is FEN | score | result")
	}
	return records, nil
}
