package main

import (
	"fmt"
	"os"
	"time"
)

// ticks is how all CPUs have spent their time since the machine started.
type ticks struct {
	busy   float64 // in programs
	stolen float64 // ready to run, while the hypervisor served others
	total  float64
}

func readTicks() (ticks, error) {
	text, err := os.ReadFile("/proc/stat")
	if err != nil {
		return ticks{}, err
	}
	return parseTicks(string(text))
}

func parseTicks(stat string) (t ticks, err error) {
	var user, nice, system, idle, ioWait, irq, softIRQ float64
	if _, err := fmt.Sscanf(stat, "cpu %f %f %f %f %f %f %f %f", &user, &nice, &system, &idle, &ioWait, &irq, &softIRQ, &t.stolen); err != nil {
		return ticks{}, fmt.Errorf("/proc/stat: %w", err)
	}
	t.busy = user + nice + system
	t.total = t.busy + idle + ioWait + irq + softIRQ + t.stolen
	return t, nil
}

// busyCores watches for a moment how many cores are at work.
func busyCores() (float64, error) {
	const moment, ticksPerSecond = 500 * time.Millisecond, 100
	before, err := readTicks()
	if err != nil {
		return 0, err
	}
	time.Sleep(moment)
	after, err := readTicks()
	return (after.busy - before.busy) / ticksPerSecond / moment.Seconds(), err
}

// stolenDuring returns the share of CPU time that the hypervisor withheld while f ran, or 0
// where the machine does not tell.
func stolenDuring(f func()) float64 {
	before, beforeErr := readTicks()
	f()
	after, err := readTicks()
	if beforeErr != nil || err != nil || after.total == before.total {
		return 0
	}
	return (after.stolen - before.stolen) / (after.total - before.total)
}
