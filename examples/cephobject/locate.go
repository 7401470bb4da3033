package main

import (
	"context"
	"encoding/json"
	"fmt"
	"net/netip"
	"slices"

	"github.com/goxio/goxio/messenger"
	"github.com/goxio/goxio/messenger/entity"
	"github.com/goxio/goxio/messenger/monclient"
)

// A location says where an object lives in one epoch of the OSD map.
type location struct {
	object   string
	epoch    uint32
	pool     int64
	pg, hash uint32
	shard    int            // The OSD's place among those of an erasure-coded group, and otherwise -1.
	osd      messenger.Peer // It has no address while the object has no OSD.
}

// locate asks the monitors. A full client would compute the same from the OSD map, with CRUSH.
func locate(ctx context.Context, mon *monclient.Client, pool, object string) (location, error) {
	var placed struct {
		Epoch   uint32
		RawPG   string `json:"raw_pgid"`
		PG      string `json:"pgid"`
		Acting  []int64
		Primary int64 `json:"acting_primary"`
	}
	if err := query(ctx, mon, "osd map", map[string]any{"pool": pool, "object": object}, &placed); err != nil {
		return location{}, err
	}
	at := location{object: object, epoch: placed.Epoch, osd: messenger.Peer{Name: entity.OSD(placed.Primary)}}
	if _, err := fmt.Sscanf(placed.RawPG+" "+placed.PG, "%d.%x %d.%x", &at.pool, &at.hash, &at.pool, &at.pg); err != nil {
		return at, fmt.Errorf("placement group %q: %w", placed.PG, err)
	}
	if placed.Primary < 0 {
		return at, nil
	}
	erasure, err := isErasureCoded(ctx, mon, pool)
	if err != nil {
		return at, err
	}
	if at.shard = -1; erasure {
		at.shard = slices.Index(placed.Acting, placed.Primary)
	}
	var found struct {
		Addrs struct {
			AddrVec []struct {
				Type  string
				Addr  netip.AddrPort
				Nonce uint32
			}
		}
	}
	err = query(ctx, mon, "osd find", map[string]any{"id": placed.Primary}, &found)
	for _, a := range found.Addrs.AddrVec {
		if kind, ok := map[string]entity.Kind{"v2": entity.KindV2, "v1": entity.KindV1}[a.Type]; ok {
			at.osd.Addrs = append(at.osd.Addrs, entity.CephAddr(kind, a.Addr, a.Nonce))
		}
	}
	return at, err
}

// isErasureCoded asks for all the pool's settings: only such a pool has a profile among them.
func isErasureCoded(ctx context.Context, mon *monclient.Client, pool string) (bool, error) {
	var settings struct {
		Profile *string `json:"erasure_code_profile"`
	}
	err := query(ctx, mon, "osd pool get", map[string]any{"pool": pool, "var": "all"}, &settings)
	return settings.Profile != nil, err
}

func query(ctx context.Context, mon *monclient.Client, prefix string, args map[string]any, result any) error {
	reply, err := mon.Command(ctx, monclient.Command{Prefix: prefix, Args: args, Repeatable: true})
	if err != nil {
		return err
	}
	return json.Unmarshal(reply.Output, result)
}
