package main

import (
	"fmt"
	"strings"
	"testing"

	"github.com/weft-ml/weft/internal/test/testenv"
)

func check(t *testing.T, path, target string, inputs []string, wantFirst string) {
	t.Helper()
	var printed strings.Builder
	testenv.Must(t, run(&printed, path, target, inputs))
	var accuracy float64
	if _, err := fmt.Sscanf(printed.String(), wantFirst+"\nheld-out accuracy %f", &accuracy); err != nil || accuracy < 0.95 {
		t.Errorf("printed %q, %v", &printed, err)
	}
}

func TestPenguins(t *testing.T) {
	check(t, testenv.Data(t, "csv/penguins.csv"), "species", []string{"bill_length_mm", "bill_depth_mm", "flipper_length_mm", "body_mass_g"},
		`342 rows, without 2 that lack a value; classes ["Adelie" "Chinstrap" "Gentoo"]`)
}

func TestSpreadsheet(t *testing.T) {
	text := "Parcels\r\n\r\nkind;grams\r\nletter;\r\n"
	for i := range 100 {
		text += fmt.Sprintf("letter;%d,5\r\nbox;%d\r\n", 20+i, 900+10*i)
	}
	check(t, testenv.File(t, "parcels.csv", text), "kind", []string{"grams"}, `200 rows, without 1 that lack a value; classes ["box" "letter"]`)
}
