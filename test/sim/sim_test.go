package sim

import (
	"flag"
	"io"
	"maps"
	"os"
	"os/exec"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/goxio/goxio/internal/race"
	"github.com/goxio/goxio/internal/wire"
)

var (
	seedsFlag    = flag.String("sim.seeds", "1-1000", "the seed, or the range FIRST-LAST, that TestSeeds runs")
	trialFlag    = flag.String("sim.trial", "", "run only the trial of this rule")
	logFlag      = flag.Bool("sim.log", false, "trace TestSeeds to standard output")
	failuresFlag = flag.Int("sim.failures", 3, "stop after this many seeds have failed")
)

// racedSeeds is how many seeds also run in the race build, whose pool poisons freed buffers.
const racedSeeds = 20

func seedRange(t *testing.T) (first, last uint64) {
	from, to, isRange := strings.Cut(*seedsFlag, "-")
	if !isRange {
		to = from
	}
	first, firstErr := strconv.ParseUint(from, 10, 63)
	last, lastErr := strconv.ParseUint(to, 10, 63)
	if firstErr != nil || lastErr != nil || first > last {
		t.Fatalf("-sim.seeds is %q: want a number, or FIRST-LAST", *seedsFlag)
	}
	return first, last
}

func TestSeeds(t *testing.T) {
	first, last := seedRange(t)
	if race.Enabled && last-first >= racedSeeds {
		// One goroutine has no races, and the detector makes it fifteen times slower.
		plain := exec.CommandContext(t.Context(), "go", "test", "-race=false", "-count=1", "-run=TestSeeds", ".", "-sim.seeds="+*seedsFlag)
		if output, err := plain.CombinedOutput(); err != nil {
			t.Errorf("%v\n%s", err, output)
		}
		last = first + racedSeeds - 1
	}
	defer debug.SetGCPercent(debug.SetGCPercent(1000)) // the heap is tiny, and all garbage
	var log io.Writer
	if *logFlag {
		log = os.Stdout
	}
	totals, failures := map[string]int{}, 0
	for seed := first; seed <= last; seed++ {
		result, err := Run(seed, *trialFlag, log)
		if err != nil {
			t.Error(err)
			if failures++; failures == *failuresFlag {
				return
			}
		}
		for name, n := range result.Counts {
			totals[name] += n
		}
	}
	seeds := int(last - first + 1)
	if seeds < 1000 || *trialFlag != "" {
		return
	}
	for _, name := range slices.Sorted(maps.Keys(totals)) {
		t.Logf("%-32s %10d, %7.2f a seed", name, totals[name], float64(totals[name])/float64(seeds))
	}
	if totals["messages"] < 200*seeds || totals["faults"] < 10*seeds {
		t.Error("the seeds are too gentle: want 200 messages and 10 faults each")
	}
	wanted := []string{
		"cut", "stall", "corruption", "corruption of placed data", "path down", "restart", "abort", "partial writes",
		"cancellations", "handlers that wait for a cancel", "fast failures", "expiries", "restarts recognised", "orderly ends",
		"moves", "resumes", "redirects", "flushes", "waits for room", "loans", "placed writes", "chosen landings",
		"remote accesses", "one-sided accesses", "nested calls", "answers by tid", "messages passed on to workers", "eager messages declined",
		"whole streams", "streams cut off", "streams refused", "large pieces of streams", "waits for a stream's window",
		"pieces", "placed pieces", "pieces on stripes", "asks for parcels", "asks in vain", "stripes lost", "remote frames on stripes",
	}
	for _, trial := range trials {
		wanted = append(wanted, "trials of "+trial.rule)
	}
	for frame := wire.TypeSend; frame <= wire.TypeJoin; frame++ {
		wanted = append(wanted, "cut at "+frame.String())
	}
	for _, name := range wanted {
		if totals[name] == 0 {
			t.Errorf("no seed had %q", name)
		}
	}
}

// In these, a large answer by tid held the bytes that a reply ahead of it waited for. Few seeds get there.
func TestAnAnswerGivesWayToAReply(t *testing.T) {
	for _, seed := range []uint64{192660, 200175} {
		if _, err := Run(seed, "", nil); err != nil {
			t.Error(err)
		}
	}
}

func TestASeedReplaysExactly(t *testing.T) {
	digests := map[uint64]bool{}
	for seed := range uint64(10) {
		var log io.Writer
		if seed == 0 {
			log = io.Discard // tracing must change nothing, or a failure could not be looked into
		}
		first, _ := Run(seed, "", nil)
		second, _ := Run(seed, "", log)
		if first.Digest != second.Digest || !maps.Equal(first.Counts, second.Counts) {
			t.Errorf("seed %d ran as %v, and then as %v", seed, first, second)
		}
		if digests[first.Digest] {
			t.Errorf("seed %d has the digest of another", seed)
		}
		digests[first.Digest] = true
	}
}
