package main

import (
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"golang.org/x/term"
)

// A progressLine rewrites one line of a terminal. The nil one shows nothing.
type progressLine struct {
	terminal io.Writer
	interval time.Duration
}

func newProgressLine(w io.Writer) *progressLine {
	if file, ok := w.(*os.File); ok && term.IsTerminal(int(file.Fd())) {
		return &progressLine{w, 250 * time.Millisecond}
	}
	return nil
}

const eraseLine = "\r\x1b[K"

// show keeps the line current until the returned function erases it.
func (p *progressLine) show(w workload, completed func() uint64) (erase func()) {
	if p == nil {
		return func() {}
	}
	done := make(chan struct{})
	began, base := time.Now(), completed()
	var showing sync.WaitGroup
	showing.Go(func() {
		ticker := time.NewTicker(p.interval)
		defer ticker.Stop()
		for then, before := began, base; ; {
			select {
			case <-done:
				fmt.Fprint(p.terminal, eraseLine)
				return
			case now := <-ticker.C:
				ops := completed()
				fmt.Fprintf(p.terminal, "%s%v at depth %d: %.1f s, %d ops, now %s ops/s", eraseLine, byteSize(w.Size), w.Depth,
					now.Sub(began).Seconds(), ops-base, formatRate(float64(ops-before)/now.Sub(then).Seconds()))
				then, before = now, ops
			}
		}
	})
	return func() {
		close(done)
		showing.Wait()
	}
}
