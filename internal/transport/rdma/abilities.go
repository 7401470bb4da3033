package rdma

import (
	"context"
	"net/netip"

	"github.com/goxio/goxio/internal/verbs"
)

// pciVendorMellanox is what some ConnectX firmware reports in place of verbs.VendorMellanox.
const pciVendorMellanox = 0x15b3

// Abilities say what the transport makes of an adapter.
type Abilities struct {
	// Windows says that memory is granted through memory windows, and not through side connections.
	Windows        bool
	SharedReceives bool
	// Reads says that it can READ into memory that no peer may write. iWARP demands
	// otherwise, and only Soft-iWARP does not enforce that.
	Reads        bool
	TrafficClass bool
	// signalAll is for Soft-iWARP, which lends TCP the memory of an unsignalled request,
	// and completes later ones before it has that back.
	signalAll bool
}

func abilitiesOf(d verbs.Device, t *Transport) Abilities {
	limits := d.Limits()
	siw := limits.Vendor == verbs.VendorSoftIWARP
	// Link credits count on a completion for every shared receive. Soft-RoCE and Broadcom
	// drop some when a QP fails, which no call reveals, so only known drivers are trusted.
	completesAll := siw || limits.Vendor == verbs.VendorMellanox || limits.Vendor == pciVendorMellanox
	a := Abilities{
		SharedReceives: completesAll && limits.SRQDepth > 0,
		Reads:          limits.MaxInitiatorDepth > 0 && (siw || !limits.IWARP),
		TrafficClass:   !siw,
		signalAll:      siw,
	}
	if limits.Windows { // Broadcom claims them, and has none
		if w, err := d.NewWindow(); err == nil {
			a.Windows = true
			t.destroy(w)
		}
	}
	return a
}

// Survey opens the adapter that has the address own, and sends nothing.
func Survey(ctx context.Context, provider verbs.Provider, own netip.Addr) (Abilities, error) {
	t := newTransport(Config{Provider: provider})
	defer t.Close()
	if err := t.open(); err != nil {
		return Abilities{}, err
	}
	id, err := t.resolve(ctx, route{from: own, to: netip.AddrPortFrom(own, 0)}, nil, nil)
	if err != nil {
		return Abilities{}, err
	}
	defer t.closeID(id)
	d, err := t.acquireDevice(id)
	if err != nil {
		return Abilities{}, err
	}
	defer d.release()
	return d.can, nil
}
