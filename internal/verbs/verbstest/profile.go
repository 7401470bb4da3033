package verbstest

import "github.com/goxio/goxio/internal/verbs"

// A Profile holds the limits and habits of a driver. Beside each habit stands where it can
// be read: "rdma-core" is its release 65, and "linux" is drivers/infiniband of Linux 6.12.
// Queue depths depend on the firmware, so those are merely typical.
//
// Every iWARP profile also has the rules of that protocol:
//   - The dialler sends first (RFC 5044), a READ's target needs remote write access (linux
//     core/rw.c), and a WRITE completes before it has arrived (RFC 5040).
//   - A listener serves one address family (linux hw/irdma/cm.c, hw/cxgb4/cm.c).
//   - Disconnecting or destroying an ID waits for its pending connect (linux core/iwcm.c).
type Profile struct {
	verbs.Limits
	Inline       int
	ReadSegments int
	MaxMessage   int64
	// MaxBind is the longest range that a window takes; 0 if no window can be allocated,
	// whatever Limits claim.
	MaxBind int64
	// DiscardsCompletions drops the completions of a destroyed QP; others leave them in the CQ.
	DiscardsCompletions bool
	// ReportsLastWQE sends that event when a QP with an SRQ enters the error state.
	ReportsLastWQE bool
	// LosesSharedReceives never completes the shared receive that a failing QP had taken.
	LosesSharedReceives bool
	// FlushesSilently makes flush completions when the queue is polled, and sends no event for them.
	FlushesSilently bool
	// RefusesPostsAfterClose fails every post with EINVAL once the peer has closed.
	RefusesPostsAfterClose bool
	// LendsUnsignalled goes on reading a large unsignalled request after later ones have completed.
	LendsUnsignalled bool
}

// The profiles of hardware.
var (
	// MLX5 is NVIDIA's ConnectX.
	MLX5 = Profile{
		Limits: verbs.Limits{Name: "mlx5", Vendor: verbs.VendorMellanox, QueueDepth: 32768, CQEntries: 4194303, Segments: 30,
			SRQDepth: 32767, MaxInitiatorDepth: 16, MaxResponderResources: 16,
			Windows: true}, // linux hw/mlx5/main.c
		Inline: 828, ReadSegments: 30, MaxMessage: 1 << 30,
		MaxBind:             2 << 30, // rdma-core providers/mlx5/qp.c
		DiscardsCompletions: true,    // rdma-core providers/mlx5/verbs.c
		ReportsLastWQE:      true,    // linux hw/mlx5/qp.c
	}
	// IRDMA is Intel's E810 in RoCE mode. It has neither type 2 windows nor an SRQ (linux hw/irdma/verbs.c).
	IRDMA = Profile{
		Limits: verbs.Limits{Name: "irdma", Vendor: verbs.VendorIntel, QueueDepth: 4063, CQEntries: 1048574, Segments: 13,
			MaxInitiatorDepth: 255, MaxResponderResources: 127}, // linux hw/irdma/icrdma_hw.h
		Inline: 101, ReadSegments: 13, MaxMessage: 1<<31 - 1, // linux hw/irdma/user.h
		DiscardsCompletions: true, // rdma-core providers/irdma/uverbs.c
	}
	// BNXT is Broadcom's NetXtreme-E. Its provider cannot allocate a window (rdma-core providers/bnxt_re/main.c).
	BNXT = Profile{
		Limits: verbs.Limits{Name: "bnxt_re", Vendor: verbs.VendorBroadcom, QueueDepth: 65407, CQEntries: 1048575, Segments: 6,
			SRQDepth: 65534, MaxInitiatorDepth: 126, MaxResponderResources: 126,
			Windows: true}, // linux hw/bnxt_re/ib_verbs.c
		ReadSegments: 6, MaxMessage: 1 << 30,
		Inline:              96,   // rdma-core providers/bnxt_re/bnxt_re-abi.h
		DiscardsCompletions: true, // rdma-core providers/bnxt_re/verbs.c, as are the next two
		LosesSharedReceives: true,
		FlushesSilently:     true,
		ReportsLastWQE:      true, // linux hw/bnxt_re/main.c
	}
	// CXGB4 is Chelsio's T6. It has no type 2 windows, and one segment for a READ (linux hw/cxgb4/provider.c).
	CXGB4 = Profile{
		Limits: verbs.Limits{Name: "cxgb4", Vendor: verbs.VendorChelsio, IWARP: true, QueueDepth: 8189, CQEntries: 65518, Segments: 17,
			SRQDepth: 8189, MaxInitiatorDepth: 32, MaxResponderResources: 32},
		ReadSegments: 1, MaxMessage: 1<<32 - 1,
		Inline:                 280,  // rdma-core providers/cxgb4/t4.h
		ReportsLastWQE:         true, // linux hw/cxgb4/qp.c
		RefusesPostsAfterClose: true, // rdma-core providers/cxgb4/qp.c
	}

	// Profiles are those of hardware, which the guests cannot stand in for.
	Profiles = []Profile{MLX5, IRDMA, BNXT, CXGB4}
)

// The profiles of the guests' devices, whose paths they bring under the race detector.
var (
	SoftRoCE = Profile{
		Limits: verbs.Limits{Name: "rxe", Vendor: verbs.VendorSoftRoCE, Windows: true, LooseWindows: true, QueueDepth: 1 << 20,
			CQEntries: 32767, Segments: 32, SRQDepth: 1 << 20, MaxInitiatorDepth: 128, MaxResponderResources: 128},
		Inline: 512, ReadSegments: 32, MaxMessage: 8 << 20, MaxBind: 1 << 62,
		LosesSharedReceives: true, // linux sw/rxe/rxe_resp.c
	}
	// SoftIWARP needs only local write access to a READ's target (linux sw/siw/siw_qp_rx.c).
	SoftIWARP = Profile{
		Limits: verbs.Limits{Name: "siw", Vendor: verbs.VendorSoftIWARP, IWARP: true, QueueDepth: 32768, CQEntries: 3276800,
			Segments: 6, SRQDepth: 327680, MaxInitiatorDepth: 128, MaxResponderResources: 128},
		Inline: 80, ReadSegments: 1, MaxMessage: 1<<32 - 1,
		LendsUnsignalled: true, // linux sw/siw/siw_qp_tx.c
	}
)
