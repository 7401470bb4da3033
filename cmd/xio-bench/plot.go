package main

import (
	"cmp"
	"fmt"
	"mime"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"gonum.org/v1/plot/vg/draw"
)

type plotCommand struct {
	Files  []string `arg:"" name:"file" help:"The output of --json, best from a sweep."`
	Output string   `short:"o" placeholder:"FILE" help:"Where to write the picture, in the format that the name ends with: svg, png, pdf, jpg, tiff or eps (SVG on stdout)."`
}

// A curve is the results that differ only along the horizontal axis.
type curve struct {
	name    string
	results []*result
}

// An axis places results and labels their values.
type axis struct {
	title string
	// value returns a result's figure, and its lowest and highest among repeats.
	value func(*result) (v, low, high float64)
	label func(float64) string
}

func exactly(v float64) (_, low, high float64) { return v, v, v }

func rateOf(r *result) (v, low, high float64) {
	if s := r.Spread; s != nil && s.OpsPerSec[0] > 0 {
		return r.OpsPerSec, s.OpsPerSec[0], s.OpsPerSec[1]
	}
	return exactly(r.OpsPerSec)
}

func timeLabel(v float64) string { return formatTime(time.Duration(v)) }

var (
	// A logarithmic axis has no zero, so empty messages stand at one half.
	sizeAxis = axis{"request size",
		func(r *result) (_, _, _ float64) { return exactly(max(float64(r.Plan.Size), 0.5)) },
		func(v float64) string { return byteSize(v).String() }}
	depthAxis = axis{"depth",
		func(r *result) (_, _, _ float64) { return exactly(max(float64(r.Plan.Depth), 1)) },
		func(v float64) string { return fmt.Sprint(v) }}
	rateAxis      = axis{"operations a second", rateOf, formatRate}
	bandwidthAxis = axis{"bytes a second",
		func(r *result) (_, _, _ float64) {
			v, low, high := rateOf(r)
			size := float64(r.Plan.Size)
			return v * size, low * size, high * size
		}, func(v float64) string { return scaled(v, " B/s", " kB/s", " MB/s", " GB/s") }}
	medianAxis = axis{"median round trip",
		func(r *result) (_, _, _ float64) {
			if s := r.Spread; s != nil && s.P50[0] > 0 {
				return float64(r.Latency.P50), float64(s.P50[0]), float64(s.P50[1])
			}
			return exactly(float64(r.Latency.P50))
		}, timeLabel}
	tailAxis = axis{"p99 round trip", func(r *result) (_, _, _ float64) { return exactly(float64(r.Latency.P99)) }, timeLabel}
)

func (c *plotCommand) Run(con console) error {
	format, err := pictureFormat(c.Output)
	if err != nil {
		return err
	}
	files := make([][]*result, len(c.Files))
	for i, path := range c.Files {
		if files[i], err = loadResults(path); err != nil {
			return err
		}
	}
	all := slices.Concat(files...)
	// Size runs across, unless only the depth varies.
	x, other := depthAxis, sizeAxis
	if varies(all, func(r *result) any { return r.Plan.Size }) {
		x, other = sizeAxis, depthAxis
	}
	picture, err := render(c.curves(files, other), x, origins(all), format)
	if err != nil {
		return err
	}
	if c.Output != "" && c.Output != "-" {
		return os.WriteFile(c.Output, picture, 0o666)
	}
	_, err = con.out.Write(picture)
	return err
}

// pictureFormat is SVG for a name that promises no other kind of picture.
func pictureFormat(path string) (string, error) {
	extension := strings.ToLower(filepath.Ext(path))
	switch format := strings.TrimPrefix(extension, "."); {
	case slices.Contains(draw.Formats(), format):
		return format, nil
	case strings.HasPrefix(mime.TypeByExtension(extension), "image/"):
		return "", usagef("cannot write %s: the formats are %s", extension, strings.Join(draw.Formats(), ", "))
	}
	return "svg", nil
}

func varies(results []*result, property func(*result) any) bool {
	return slices.ContainsFunc(results, func(r *result) bool { return property(r) != property(results[0]) })
}

func (c *plotCommand) curves(files [][]*result, other axis) (curves []curve) {
	manners := varies(slices.Concat(files...), mannerOf)
	for i, results := range files {
		first := len(curves)
		for _, r := range results {
			name := r.Transport
			if manners {
				name += " " + r.Plan.manner()
			}
			v, _, _ := other.value(r)
			if name += ", " + other.title + " " + other.label(v); len(files) > 1 && c.label(i) != r.Transport {
				name = printable(c.label(i)) + ": " + name
			}
			at := first + slices.IndexFunc(curves[first:], func(c curve) bool { return c.name == name })
			if at < first {
				at, curves = len(curves), append(curves, curve{name: name})
			}
			curves[at].results = append(curves[at].results, r)
		}
	}
	return curves
}

// label is a file's own name, or its whole path if another has that name too.
func (c *plotCommand) label(i int) string {
	name := filepath.Base(c.Files[i])
	if slices.ContainsFunc(c.Files, func(other string) bool { return other != c.Files[i] && filepath.Base(other) == name }) {
		name = c.Files[i]
	}
	return strings.TrimSuffix(name, ".json")
}

// origins says where the results were measured, once for each place.
func origins(results []*result) (lines []string) {
	for _, r := range results {
		h := r.Host
		line := fmt.Sprintf("Measured on %s: %s %s, %d CPUs, %s, goxio %s", cmp.Or(h.Name, "a host with no name"), h.System, h.Kernel, h.CPUs, h.Go, h.Library)
		if h == (host{}) {
			line = "Measured on a host that the results do not name"
		}
		if line = printable(line); !slices.Contains(lines, line) {
			lines = append(lines, line)
		}
	}
	return lines
}
