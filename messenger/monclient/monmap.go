package monclient

import (
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/goxio/goxio/messenger/denc"
	"github.com/goxio/goxio/messenger/entity"
)

// A MonMap lists a cluster's monitors.
type MonMap struct {
	FSID  denc.UUID
	Epoch uint32
	// Monitors are in the order of their ranks.
	Monitors []Monitor
}

// A Monitor is one entry of a MonMap.
type Monitor struct {
	Name  string
	Addrs entity.AddrVec
}

// A roster is a monitor map with the preferences that it states, by name.
type roster struct {
	MonMap
	preferences map[string]preference
}

var errBadMap = errors.New("bad monitor map")

// bootstrapMap is what the configuration says, until a monitor has sent the real map.
func bootstrapMap(cfg Config) MonMap {
	m := MonMap{FSID: cfg.FSID}
	for i, addrs := range cfg.Monitors {
		m.Monitors = append(m.Monitors, Monitor{"noname-" + strconv.Itoa(i), addrs})
	}
	return m.clone()
}

func (m MonMap) clone() MonMap {
	m.Monitors = slices.Clone(m.Monitors)
	for i := range m.Monitors {
		m.Monitors[i].Addrs = slices.Clone(m.Monitors[i].Addrs)
	}
	return m
}

// decodeMonMap reads every encoding. Which one a monitor sends depends on the features agreed.
func decodeMonMap(raw []byte) (roster, error) {
	m := roster{preferences: map[string]preference{}}
	d := denc.NewDecoder(raw)
	if len(raw) > 0 && raw[0] < 3 { // Before versioned structs, the version had 16 bits.
		m.decode(d, uint8(d.U16()))
	} else {
		d.Struct(10, func(version uint8) { m.decode(d, version) })
	}
	if d.Fail(m.check()); d.Err() != nil {
		return roster{}, fmt.Errorf("%w: %w", errBadMap, d.Err())
	}
	return m, nil
}

func (m *roster) decode(d *denc.Decoder, version uint8) {
	m.FSID, m.Epoch = d.UUID(), d.U32()
	switch {
	case version == 1:
		m.Monitors = denc.DecodeList(d, func(d *denc.Decoder) Monitor {
			entity.DecodeName(d)
			return Monitor{Addrs: entity.DecodeAddrVec(d)}
		})
		for i := range m.Monitors {
			m.Monitors[i].Name = strconv.Itoa(i)
		}
	case version < 6:
		m.Monitors = denc.DecodeList(d, func(d *denc.Decoder) Monitor { return Monitor{d.Text(), entity.DecodeAddrVec(d)} })
		slices.SortStableFunc(m.Monitors, func(a, b Monitor) int { return a.Addrs.Compare(b.Addrs) })
	default:
		m.decodeRanked(d)
	}
}

func (m *roster) decodeRanked(d *denc.Decoder) {
	_, _ = d.Time(), d.Time() // Changed and created.
	for range 2 {
		d.Struct(anyVersion, func(uint8) {}) // The monitors' own features.
	}
	addrs := denc.DecodeMap(d, (*denc.Decoder).Text, func(d *denc.Decoder) (v entity.AddrVec) {
		d.Struct(anyVersion, func(version uint8) {
			var p preference
			name := d.Text()
			if v = entity.DecodeAddrVec(d); version >= 2 {
				p.priority = int(d.U16())
			}
			if version >= 4 {
				p.weight = int(d.U16())
			}
			m.preferences[name] = p
		})
		return v
	})
	m.Monitors = denc.DecodeList(d, func(d *denc.Decoder) Monitor {
		name := d.Text()
		if _, listed := addrs[name]; !listed {
			d.Fail(fmt.Errorf("%q has a rank but no entry", name))
		}
		return Monitor{name, addrs[name]}
	})
	if len(m.Monitors) != len(addrs) {
		d.Fail(fmt.Errorf("%d monitors have %d ranks", len(addrs), len(m.Monitors)))
	}
}

func (m *MonMap) check() error {
	if len(m.Monitors) == 0 {
		return errors.New("it lists no monitor")
	}
	names, owners := map[string]bool{}, map[entity.Addr]string{}
	for _, mon := range m.Monitors {
		if names[mon.Name] {
			return fmt.Errorf("%q is listed twice", mon.Name)
		}
		names[mon.Name] = true
		for _, a := range mon.Addrs {
			// An old encoding gives a blank address to each monitor without msgr1.
			if owner, taken := owners[a]; taken && !a.IsZero() {
				return fmt.Errorf("%q and %q both have the address %v", owner, mon.Name, a)
			}
			owners[a] = mon.Name
		}
	}
	return nil
}
