package main

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"time"

	"github.com/hashicorp/raft"
)

// A message is a byte that says its kind, and then its fields: as varints for the two that
// every commit takes, and as JSON for the rest.
const (
	kindOther byte = iota
	kindAppend
	kindVote
	kindPreVote
	kindTimeoutNow
	kindSnapshot
)

var errMalformed = errors.New("a malformed raft message")

func encode(p []byte, v any) []byte {
	kind := kindOther
	switch v.(type) {
	case *raft.AppendEntriesRequest:
		kind = kindAppend
	case *raft.RequestVoteRequest:
		kind = kindVote
	case *raft.RequestPreVoteRequest:
		kind = kindPreVote
	case *raft.TimeoutNowRequest:
		kind = kindTimeoutNow
	case *raft.InstallSnapshotRequest:
		kind = kindSnapshot
	}
	c := coder{p: append(p, kind)}
	if !c.message(v) {
		text, _ := json.Marshal(v) // numbers and bytes always encode
		return append(c.p, text...)
	}
	return c.p
}

// decode leaves the slices of an AppendEntriesRequest pointing into p.
func decode(p []byte, v any) error {
	if len(p) == 0 {
		return errMalformed
	}
	c := coder{p: p[1:], reading: true}
	if !c.message(v) {
		return json.Unmarshal(c.p, v)
	}
	return c.err
}

func decodeCommand(p []byte) (command any, err error) {
	switch {
	case len(p) == 0:
	case p[0] == kindAppend:
		command = new(raft.AppendEntriesRequest)
	case p[0] == kindVote:
		command = new(raft.RequestVoteRequest)
	case p[0] == kindPreVote:
		command = new(raft.RequestPreVoteRequest)
	case p[0] == kindTimeoutNow:
		command = new(raft.TimeoutNowRequest)
	case p[0] == kindSnapshot:
		command = new(raft.InstallSnapshotRequest)
	}
	if command == nil {
		return nil, errMalformed
	}
	return command, decode(p, command)
}

// A coder reads or writes, so that one list of fields serves both. Writing changes no field.
type coder struct {
	p       []byte
	reading bool
	err     error
}

func (c *coder) message(v any) (known bool) {
	switch m := v.(type) {
	case *raft.AppendEntriesRequest:
		numbers(c, &m.ProtocolVersion)
		c.bytes(&m.ID, &m.Addr, &m.Leader) //nolint:staticcheck // raft still fills Leader in
		numbers(c, &m.Term, &m.PrevLogEntry, &m.PrevLogTerm, &m.LeaderCommitIndex)
		count := uint64(len(m.Entries))
		numbers(c, &count)
		for i := uint64(0); i < count && c.err == nil; i++ {
			if c.reading {
				m.Entries = append(m.Entries, new(raft.Log))
			}
			c.entry(m.Entries[i])
		}
	case *raft.AppendEntriesResponse: // raft reads nothing of its header
		numbers(c, &m.Term, &m.LastLog)
		c.flags(&m.Success, &m.NoRetryBackoff)
	default:
		return false
	}
	return true
}

func (c *coder) entry(e *raft.Log) {
	numbers(c, &e.Index, &e.Term)
	numbers(c, &e.Type)
	c.bytes(&e.Data, &e.Extensions)
	var at int64
	if !e.AppendedAt.IsZero() {
		at = e.AppendedAt.UnixNano()
	}
	if numbers(c, &at); c.reading && at != 0 {
		e.AppendedAt = time.Unix(0, at)
	}
}

func numbers[T ~uint64 | ~int64 | ~int | ~uint8](c *coder, fields ...*T) {
	for _, field := range fields {
		if !c.reading {
			c.p = binary.AppendUvarint(c.p, uint64(*field))
		} else if v, n := binary.Uvarint(c.p); n > 0 {
			*field, c.p = T(v), c.p[n:]
		} else {
			c.err = errMalformed
		}
	}
}

func (c *coder) flags(fields ...*bool) {
	for _, field := range fields {
		var n uint8
		if *field {
			n = 1
		}
		if numbers(c, &n); c.reading {
			*field = n != 0
		}
	}
}

func (c *coder) bytes(fields ...*[]byte) {
	for _, field := range fields {
		n := uint64(len(*field))
		switch numbers(c, &n); {
		case !c.reading:
			c.p = append(c.p, *field...)
		case n > uint64(len(c.p)):
			c.err = errMalformed
		case n > 0:
			*field, c.p = c.p[:n:n], c.p[n:]
		}
	}
}
