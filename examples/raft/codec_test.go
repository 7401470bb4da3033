package main

import (
	"reflect"
	"testing"
	"time"

	"github.com/hashicorp/raft"
)

var header = raft.RPCHeader{ProtocolVersion: 3, ID: []byte("id"), Addr: []byte("address")}

var commands = []any{
	&raft.AppendEntriesRequest{RPCHeader: header, Term: 1, PrevLogEntry: 2, PrevLogTerm: 3, LeaderCommitIndex: 1 << 63, Entries: []*raft.Log{
		{Index: 5, Term: 6, Type: raft.LogBarrier, Data: []byte("data"), Extensions: []byte("more"), AppendedAt: time.Unix(7, 8)}, {},
	}},
	&raft.RequestVoteRequest{RPCHeader: header, Term: 1, LastLogIndex: 1<<63 + 1, LeadershipTransfer: true},
	&raft.RequestPreVoteRequest{RPCHeader: header, Term: 1},
	&raft.TimeoutNowRequest{RPCHeader: header},
	&raft.InstallSnapshotRequest{RPCHeader: header, Term: 1, Size: 1 << 40},
}

func TestMessagesSurviveEncoding(t *testing.T) {
	for _, want := range commands {
		p := encode(nil, want)
		if got, err := decodeCommand(p); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("got %+v and %v, want %+v", got, err, want)
		}
		for n := range p {
			if _, err := decodeCommand(p[:n]); err == nil {
				t.Errorf("%d of the %d bytes of a %T decode", n, len(p), want)
			}
		}
	}
	got, want := new(raft.AppendEntriesResponse), &raft.AppendEntriesResponse{Term: 1, LastLog: 2, NoRetryBackoff: true}
	if err := decode(encode(nil, want), got); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v and %v, want %+v", got, err, want)
	}
}

func FuzzDecode(f *testing.F) {
	for _, command := range commands {
		f.Add(encode(nil, command))
	}
	f.Fuzz(func(t *testing.T, p []byte) {
		_ = decode(p, new(raft.AppendEntriesResponse)) // it must only not panic
		if first, err := decodeCommand(p); err == nil {
			if second, err := decodeCommand(encode(nil, first)); err != nil || !reflect.DeepEqual(first, second) {
				t.Errorf("%+v becomes %+v and %v", first, second, err)
			}
		}
	})
}
