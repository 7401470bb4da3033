package diagram

import (
	"bufio"
	"cmp"
	"fmt"
	"html"
	"io"
	"unicode/utf8"
)

// The layout, in pixels. The font is monospaced, so that the width of a text is known.
const (
	charWidth  = 7.3
	rowHeight  = 24
	clockWidth = 110
	margin     = 90 // beside the outer lifelines
	gap        = 440
	header     = 52
	ink, faint = "#24292f", "#6e7781"
	alarm      = "#cf222e"
)

var transportColours = map[string]string{"tcp": "#0550ae", "tls": "#0550ae", "shm": "#116329", "rdma": "#8250df", "v2": "#953800", "v1": "#953800"}

type canvas struct{ *bufio.Writer }

// WriteSVG draws d. Hovering over a row shows its whole text.
func (d *Diagram) WriteSVG(w io.Writer) error {
	c := canvas{bufio.NewWriter(w)}
	width := clockWidth + 2*margin + gap*max(len(d.Lifelines)-1, 1)
	bottom := header + rowHeight*len(d.Rows)
	height := bottom + rowHeight*len(d.Remarks) + rowHeight/2
	fmt.Fprintf(c, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" viewBox="0 0 %[1]d %[2]d" `+
		`font-family="DejaVu Sans Mono, Menlo, Consolas, monospace" font-size="12">`+"\n", width, height)
	fmt.Fprintln(c, `<rect width="100%" height="100%" fill="#fff"/>`)
	for i, name := range d.Lifelines {
		fmt.Fprintf(c, `<path d="M%d 30V%d" stroke="#afb8c1"/>`+"\n", column(i), bottom)
		c.box(column(i), 22, clip(name, 23), "#fff", ink)
	}
	for i, row := range d.Rows {
		y := header + rowHeight*i + rowHeight/2
		fmt.Fprintf(c, "<g><title>%s</title>", html.EscapeString(row.caption()))
		c.text(clockWidth-10, y+4, "end", faint, row.clock())
		if row.From != row.To {
			c.arrow(row, y+4)
		} else {
			c.note(row, y, width)
		}
		fmt.Fprintln(c, "</g>")
	}
	for i, remark := range d.Remarks {
		c.text(10, bottom+rowHeight*(i+1), "start", faint, remark)
	}
	fmt.Fprintln(c, "</svg>")
	return c.Flush()
}

func column(lifeline int) int { return clockWidth + margin + gap*lifeline }

func boxWidth(text string) int { return int(charWidth*float64(utf8.RuneCountInString(text))) + 14 }

func (c canvas) text(x, y int, anchor, colour, text string) {
	fmt.Fprintf(c, `<text x="%d" y="%d" text-anchor="%s" fill="%s">%s</text>`, x, y, anchor, colour, html.EscapeString(text))
}

func (c canvas) box(x, y int, text, colour, fill string) {
	fmt.Fprintf(c, `<rect x="%d" y="%d" width="%d" height="18" rx="4" fill="%s"/>`, x-boxWidth(text)/2, y-9, boxWidth(text), fill)
	c.text(x, y+4, "middle", colour, text)
}

// note centres its box on the lifeline, as far as the edges allow.
func (c canvas) note(row Row, y, width int) {
	text := clip(row.Text, 68)
	half := boxWidth(text) / 2
	x := min(max(column(row.From), clockWidth+half), width-4-half)
	if row.Fault {
		c.box(x, y, text, alarm, "#ffebe9")
	} else {
		c.box(x, y, text, ink, "#eaeef2")
	}
}

func (c canvas) arrow(row Row, y int) {
	from, to, back := column(row.From), column(row.To), -8
	if to < from {
		back = 8
	}
	colour, middle := cmp.Or(transportColours[row.Transport], ink), (from+to)/2
	if row.Lost {
		colour, to = alarm, to+6*back
		fmt.Fprintf(c, `<path d="M%d %dH%d" stroke="%s" stroke-dasharray="4 3"/>`, from, y, to, colour)
		fmt.Fprintf(c, `<path d="M%d %dl8 8m0-8l-8 8" stroke="%s" stroke-width="2"/>`, to-4, y-4, colour)
	} else {
		fmt.Fprintf(c, `<path d="M%d %dH%d" stroke="%s"/>`, from, y, to, colour)
		fmt.Fprintf(c, `<path d="M%d %dl%d -4v8z" fill="%s"/>`, to, y, back, colour)
	}
	c.text(middle, y-5, "middle", colour, clip(row.caption(), 56))
}
