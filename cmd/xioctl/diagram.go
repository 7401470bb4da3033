package main

import (
	"errors"
	"io"
	"os"

	"github.com/goxio/goxio/cmd/xioctl/internal/diagram"
)

type diagramCommand struct {
	Logs    []string `arg:"" name:"log" help:"Trace logs in JSON, of both ends if you have them; - for standard input."`
	SVG     bool     `help:"Write SVG instead of text."`
	Session string   `short:"s" placeholder:"ID" help:"Only this session, and the links that carried it."`
	All     bool     `short:"a" help:"Also show acknowledgements and every other line of the library's."`
	Skip    int      `help:"Leave out so many rows at the start."`
	Rows    int      `default:"300" help:"The most rows to draw; 0 for all."`
}

func (c *diagramCommand) Run(con console) error {
	if c.Skip < 0 || c.Rows < 0 {
		return usageError{errors.New("--skip and --rows must not be negative")}
	}
	var lines []diagram.Line
	for _, name := range c.Logs {
		more, err := readLog(name, con.in)
		if err != nil {
			return err
		}
		if len(more) == 0 {
			return errNoLines(name)
		}
		lines = append(lines, more...)
	}
	d := diagram.Build(lines, diagram.Options{Session: c.Session, All: c.All, Skip: c.Skip, Rows: c.Rows})
	switch {
	case len(d.Rows) == 0:
		return errors.New("nothing to draw: check --session and --skip, and that the logs are at level trace")
	case c.SVG:
		return d.WriteSVG(con.out)
	default:
		return d.WriteText(con.out)
	}
}

func readLog(name string, stdin io.Reader) ([]diagram.Line, error) {
	if name == "-" {
		return diagram.Parse(stdin)
	}
	file, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return diagram.Parse(file)
}
