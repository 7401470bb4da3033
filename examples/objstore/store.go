package main

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"syscall"

	"github.com/goxio/goxio/mempool"
)

const (
	objectFormat = 1
	blockSize    = 4096
)

var objectMagic = [4]byte{'o', 'b', 'j', 's'}

// A trailer ends an object's file, so that the data starts on a block boundary.
type trailer struct {
	Revision uint64
	Size     int64
	CRC      uint32
	Format   uint32
	Magic    [4]byte
}

var trailerSize = int64(binary.Size(trailer{}))

func checksum(data []byte) uint32 { return crc32.Checksum(data, crc32.MakeTable(crc32.Castagnoli)) }

// A store keeps one file per object, named by the hash of the object's name. A file is
// complete and synced before it gets its name.
type store struct {
	objects, drafts string
	lock            *os.File   // keeps a second daemon from clearing this one's drafts
	renaming        sync.Mutex // makes comparing revisions and renaming one step
}

func openStore(dir string) (_ *store, err error) {
	s := &store{objects: filepath.Join(dir, "objects"), drafts: filepath.Join(dir, "drafts")}
	if err = os.MkdirAll(s.objects, 0o755); err != nil {
		return nil, err
	}
	if s.lock, err = os.Open(dir); err != nil {
		return nil, err
	}
	if err = syscall.Flock(int(s.lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		err = fmt.Errorf("another daemon has %s: %w", dir, err)
	} else {
		err = errors.Join(os.RemoveAll(s.drafts), os.Mkdir(s.drafts, 0o755))
	}
	if err != nil {
		return nil, errors.Join(err, s.close())
	}
	return s, nil
}

func (s *store) close() error { return s.lock.Close() }

func (s *store) path(name string) string {
	return filepath.Join(s.objects, fmt.Sprintf("%x", sha256.Sum256([]byte(name))))
}

// write returns once this revision of the object, or a later one, is on disk.
func (s *store) write(name string, revision uint64, data []byte, crc uint32) error {
	draft, err := os.CreateTemp(s.drafts, "")
	if err != nil {
		return err
	}
	defer draft.Close()
	defer os.Remove(draft.Name())
	written, err := writeDirect(draft.Name(), data)
	if err != nil {
		return err
	}
	rest := io.NewOffsetWriter(draft, int64(written))
	_, err = rest.Write(data[written:])
	t := trailer{Revision: revision, Size: int64(len(data)), CRC: crc, Format: objectFormat, Magic: objectMagic}
	if err = errors.Join(err, binary.Write(rest, binary.LittleEndian, t), draft.Sync()); err != nil {
		return err
	}
	if err := s.publish(draft.Name(), name, revision); err != nil {
		return err
	}
	return syncDir(s.objects)
}

func syncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

// writeDirect writes data's whole blocks past the page cache, where the file system can.
func writeDirect(path string, data []byte) (written int, err error) {
	f, err := os.OpenFile(path, os.O_WRONLY|directFlag, 0)
	if err == nil {
		defer f.Close()
		written, err = f.Write(data[:len(data)/blockSize*blockSize])
	}
	if errors.Is(err, syscall.EINVAL) {
		return written, nil
	}
	return written, err
}

func (s *store) publish(draft, name string, revision uint64) error {
	s.renaming.Lock()
	defer s.renaming.Unlock()
	if f, old, err := s.open(name); err == nil {
		f.Close()
		if old.Revision >= revision {
			return nil
		}
	}
	return os.Rename(draft, s.path(name))
}

func (s *store) open(name string) (f *os.File, t trailer, err error) {
	if f, err = os.Open(s.path(name)); errors.Is(err, fs.ErrNotExist) {
		return nil, t, fmt.Errorf("no object %q", name)
	} else if err != nil {
		return nil, t, err
	}
	size, err := f.Seek(-trailerSize, io.SeekEnd)
	if err == nil {
		err = binary.Read(f, binary.LittleEndian, &t)
	}
	switch {
	case err == nil && t.Magic == objectMagic && t.Format != objectFormat:
		err = fmt.Errorf("object %q has format %d, and this program reads %d", name, t.Format, objectFormat)
	case err != nil || t.Magic != objectMagic || t.Size != size:
		err = errors.Join(fmt.Errorf("object %q is damaged: its trailer is wrong", name), err)
	default:
		return f, t, nil
	}
	f.Close()
	return nil, t, err
}

// read returns the object in a buffer from allocate.
func (s *store) read(ctx context.Context, name string, allocate func(context.Context, int) (*mempool.Buffer, error)) (*mempool.Buffer, error) {
	f, t, err := s.open(name)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	object, err := allocate(ctx, int(t.Size))
	if err != nil {
		return nil, err
	}
	if _, err = f.ReadAt(object.Bytes(), 0); err == nil && checksum(object.Bytes()) != t.CRC {
		err = fmt.Errorf("object %q is damaged: its checksum is wrong", name)
	}
	if err != nil {
		object.Release()
		return nil, err
	}
	return object, nil
}
