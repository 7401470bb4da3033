package main

import (
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

	"github.com/goxio/goxio/internal/trace"
)

// say writes one line. All output that may hold a peer's text goes through say or a table.
func say(w io.Writer, format string, args ...any) {
	fmt.Fprintln(w, trace.Printable(fmt.Sprintf(format, args...)))
}

// A table has a heading, and is left out if it has no rows.
type table struct{ rows []string }

func newTable(heading ...string) *table {
	return &table{rows: []string{strings.Join(heading, "\t")}}
}

func (t *table) add(cells ...any) {
	texts := make([]string, len(cells))
	for i, cell := range cells {
		if texts[i] = trace.Printable(fmt.Sprint(cell)); texts[i] == "" {
			texts[i] = "-"
		}
	}
	t.rows = append(t.rows, strings.Join(texts, "\t"))
}

func (t *table) write(w io.Writer) {
	if len(t.rows) > 1 {
		columns := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
		fmt.Fprintf(columns, "\n%s\n", strings.Join(t.rows, "\n"))
		columns.Flush()
	}
}
