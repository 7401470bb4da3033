package nexus

import (
	"fmt"
	"math"
	"time"

	"go.uber.org/zap"

	"github.com/goxio/goxio/internal/core"
	"github.com/goxio/goxio/internal/trace"
	"github.com/goxio/goxio/internal/wire"
)

const supportedFeatures = wire.FeatureChecksums | wire.FeatureSessions | wire.FeatureEager | wire.FeatureStreams | wire.FeatureMetadata | wire.FeatureStripes

func (n *nexus) ownSetup() wire.LinkSetup {
	setup := wire.LinkSetup{
		Oldest: wire.OldestVersion, Newest: wire.Version,
		Supported: supportedFeatures, Required: wire.FeatureSessions,
		Incarnation: n.cfg.Incarnation, Host: n.cfg.Machine, Link: n.info.ID,
		MaxBody: uint32(n.cfg.MaxBody), TimeoutMS: uint32(min(n.cfg.PeerTimeout.Milliseconds(), math.MaxUint32)),
	}
	if n.cfg.Checksums && !n.info.Intact {
		setup.Required |= wire.FeatureChecksums
	}
	return setup
}

func setupFields(s wire.LinkSetup) []zap.Field {
	return []zap.Field{
		zap.Uint16("version", s.Newest), zap.Uint64("supported", s.Supported), zap.Uint64("required", s.Required),
		trace.ID("incarnation", s.Incarnation), zap.Uint32("buffer_size", s.MaxBody),
	}
}

func (n *nexus) sendSetup() {
	setup := n.ownSetup()
	n.log.Trace("link setup sent", setupFields(setup)...)
	n.send(0, wire.TypeLinkSetup, 0, wire.Marshal(setup))
}

func (n *nexus) receiveSetup(f wire.Frame) error {
	var peer wire.LinkSetup
	if err := f.Decode(&peer); err != nil {
		return err
	}
	n.pass.Establish()
	waiting, err := n.agree(peer)
	for _, ch := range waiting {
		ch.stream.Ready()
	}
	return err
}

// agree completes link setup, and returns the channels that waited for it.
func (n *nexus) agree(peer wire.LinkSetup) ([]*channel, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.state == Closed {
		return nil, n.cause
	}
	if n.state != Setup {
		return nil, wire.Violation("a second link setup")
	}
	if n.serve != nil {
		n.info.ID = peer.Link
		n.log = n.log.With(trace.ID("nexus", peer.Link))
	}
	n.log.Trace("link setup received", setupFields(peer)...)
	own := n.ownSetup()
	if peer.Oldest > own.Newest || peer.Newest < own.Oldest {
		return nil, fmt.Errorf("%w: one end speaks versions %d to %d, the other %d to %d",
			core.ErrVersion, own.Oldest, own.Newest, peer.Oldest, peer.Newest)
	}
	if err := core.CheckFeatures(own.Supported, own.Required, peer.Supported, peer.Required); err != nil {
		return nil, fmt.Errorf("link setup: %w", err)
	}
	now := n.cfg.Host.Now()
	if n.serve != nil {
		n.sendSetup()
	} else {
		n.roundTrip = now - n.since
	}
	n.info.Incarnation = peer.Incarnation
	n.info.SameMachine = peer.Host == own.Host
	n.info.Checksums = (own.Required|peer.Required)&wire.FeatureChecksums != 0
	n.info.Eager = peer.Supported&wire.FeatureEager != 0 && n.info.Placer == nil && n.info.Lender == nil
	n.info.Streams = peer.Supported&wire.FeatureStreams != 0
	n.info.Stripes = peer.Supported&wire.FeatureStripes != 0 && n.info.Lender == nil
	n.info.Metadata = peer.Supported&wire.FeatureMetadata != 0
	n.info.MaxBody = int(min(own.MaxBody, peer.MaxBody))
	n.in.up, n.in.checksums = true, n.info.Checksums
	n.startBeats(now, time.Duration(peer.TimeoutMS)*time.Millisecond)
	n.setState(Up)
	n.log.Trace("link established", zap.Uint64("features", own.Supported&peer.Supported),
		zap.Bool("checksums", n.info.Checksums), zap.Int("buffer_size", n.info.MaxBody))
	if n.deadline = 0; len(n.channels) == 0 {
		n.idle()
	}
	n.arm(now)
	return n.sortedChannels(), nil
}
