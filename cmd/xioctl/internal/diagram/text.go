package diagram

import (
	"bufio"
	"fmt"
	"io"
	"slices"
	"strings"
)

const (
	textGap     = 48 // columns between lifelines
	clockColumn = "%14s  "
)

// WriteText draws d in characters. A note may run over the lifelines to its right.
func (d *Diagram) WriteText(w io.Writer) error {
	out := bufio.NewWriter(w)
	var names strings.Builder
	for _, name := range d.Lifelines {
		fmt.Fprintf(&names, "%-*s", textGap, clip(name, textGap-2))
	}
	fmt.Fprintf(out, clockColumn+"%s\n", "", strings.TrimRight(names.String(), " "))
	empty := []rune(strings.TrimRight(strings.Repeat(fmt.Sprintf("%-*s", textGap, "|"), len(d.Lifelines)), " "))
	for _, row := range d.Rows {
		at, text := min(row.From, row.To)*textGap+1, " "+row.Text+" "
		if row.From != row.To {
			text = arrow(row, (max(row.From, row.To)*textGap)-at)
		}
		runes := []rune(text)
		line := slices.Concat(empty[:at], runes, empty[min(len(empty), at+len(runes)):])
		fmt.Fprintf(out, clockColumn+"%s\n", row.clock(), strings.TrimRight(string(line), " "))
	}
	fmt.Fprintf(out, "\n%s\n", strings.Join(d.Remarks, "\n"))
	return out.Flush()
}

func arrow(row Row, width int) string {
	caption := " " + clip(row.caption(), width-6) + " "
	shaft := strings.Repeat("-", width-len([]rune(caption))-3)
	head := map[bool]string{true: ">", false: "<"}[row.From < row.To]
	if row.Lost {
		head = "x"
	}
	if row.From < row.To {
		return "--" + caption + shaft + head
	}
	return head + shaft + caption + "--"
}
