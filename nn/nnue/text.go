package nnue

import (
	"errors"
	"fmt"
	"math"
	"math/bits"
	"regexp"
	"strconv"
	"strings"

	"github.com/weft-ml/weft/internal/files/input"
)

var results = map[string]Result{
	"0": Lost, "0-1": Lost,
	"0.5": Drawn, ".5": Drawn, "1/2": Drawn, "1/2-1/2": Drawn, "½-½": Drawn,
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
	separator := "|"
	for _, s := range []string{"|", ";", "\t", ","} {
		if strings.Contains(line, s) {
			separator = s
			break
		}
	}
	fields := strings.SplitN(strings.TrimRight(line, " \t"+separator), separator, 3)
	for i, f := range fields {
		fields[i] = strings.Trim(f, " \t\u00a0\"[]")
	}
	return fields
}

func parseFields(fields []string) (Position, error) {
	p, black, err := parseFEN(fields[0])
	if err != nil {
		return Position{}, fmt.Errorf("column 1: %w", err)
	}
	if len(fields) < 3 {
		return Position{}, fmt.Errorf("column %d: missing; a line is FEN | score | result", len(fields)+1)
	}
	score, err := strconv.Atoi(zeroFraction.ReplaceAllString(strings.Replace(fields[1], "\u2212", "-", 1), ""))
	if err != nil || score < -math.MaxInt16 || score > math.MaxInt16 {
		return Position{}, fmt.Errorf("column 2: the score %.20q is not a whole number of centipawns within ±32767", fields[1])
	}
	text := strings.Replace(fields[2], ",", ".", 1)
	if strings.Contains(text, ".") {
		text = strings.TrimSuffix(strings.TrimRight(text, "0"), ".")
	}
	result, ok := results[text]
	if !ok {
		return Position{}, fmt.Errorf("column 3: the result %.20q is not 1.0, 0.5 or 0.0", fields[2])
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

// readText returns the positions of a text file as bulletformat records.
func readText(s *input.Stream, head []byte) ([]byte, error) {
	var records []byte
	for line, err := range input.Lines(s, head, "a file of positions") {
		if err != nil {
			return nil, err
		}
		text := strings.TrimSpace(line.Text)
		blank := strings.Trim(text, "|;,\t \"`") == "" || text[0] == '#'
		if title := records == nil && !dataLike.MatchString(text); blank || title {
			continue
		}
		p, err := parseFields(splitFields(text))
		if err != nil {
			return nil, fmt.Errorf("line %d, %w", line.Number, err)
		}
		if int64(len(records)) == input.MaxStreamed {
			return nil, fmt.Errorf("line %d: the positions take more than the limit of %d GiB; convert them to bulletformat", line.Number, input.MaxStreamed>>30)
		}
		records, _ = p.AppendBinary(records)
	}
	if records == nil {
		return nil, errors.New("it is not bulletformat, and no line is FEN | score | result")
	}
	return records, nil
}
