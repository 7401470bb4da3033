package verbstest

import "github.com/goxio/goxio/internal/verbs"

// A Profile holds the limits and habits of a kind of adapter.
type Profile struct {
	verbs.Limits
	Inline       int
	ReadSegments int
	MaxMessage   int64
	// DiscardsCompletions drops the completions of a destroyed QP; others leave them in the CQ.
	DiscardsCompletions bool
	// ReportsLastWQE sends that event when a QP with an SRQ enters the error state.
	ReportsLastWQE bool
}

// The profiles.
var (
	MLX5 = Profile{
		Limits: verbs.Limits{Name: "mlx5", Windows: true, QueueDepth: 32768, CQEntries: 4194303, Segments: 30,
			SRQDepth: 32767, MaxInitiatorDepth: 16, MaxResponderResources: 16},
		Inline: 828, ReadSegments: 30, MaxMessage: 1 << 30, DiscardsCompletions: true, ReportsLastWQE: true,
	}
	IWARP = Profile{
		Limits: verbs.Limits{Name: "iwarp", IWARP: true, Windows: true, QueueDepth: 4063, CQEntries: 1048574, Segments: 13,
			MaxInitiatorDepth: 64, MaxResponderResources: 64},
		Inline: 101, ReadSegments: 1, MaxMessage: 1<<31 - 1,
	}
	Minimal = Profile{
		Limits: verbs.Limits{Name: "minimal", QueueDepth: 16, CQEntries: 128, Segments: 1,
			MaxInitiatorDepth: 1, MaxResponderResources: 1},
		ReadSegments: 1, MaxMessage: 64 << 10,
	}
	SoftRoCE = Profile{
		Limits: verbs.Limits{Name: "rxe", Windows: true, LooseWindows: true, QueueDepth: 1 << 20, CQEntries: 32767, Segments: 32,
			SRQDepth: 1 << 20, MaxInitiatorDepth: 128, MaxResponderResources: 128},
		Inline: 512, ReadSegments: 32, MaxMessage: 8 << 20,
	}

	// Profiles are those of hardware, which Soft-RoCE cannot stand in for.
	Profiles = []Profile{MLX5, IWARP, Minimal}
)
