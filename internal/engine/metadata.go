package engine

import "github.com/goxio/goxio/internal/wire"

// Parts returns a request's own header, and its metadata.
func (in *Incoming) Parts() (header, metadata []byte) {
	if !in.HasMetadata {
		return in.Header, nil
	}
	header, metadata, _ = wire.SplitMetadata(in.Header) // the frame's check has passed it
	return header, metadata
}

// DropMetadata is for a peer that would take it for part of the header.
func (m *Outgoing) DropMetadata() {
	m.Header, _, _ = wire.SplitMetadata(m.Header)
	m.Flags &^= wire.FlagMetadata
}
