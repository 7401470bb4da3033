package wire

// A Step is the first word of a stream frame. Then come the stream's id, a value, and how many
// records the sender has received; and then any bytes. All but StepAck are records: they are
// numbered by their order, and replayed. A chunk with FlagStream is a record of data too.
type Step uint64

// The steps.
const (
	StepAck    Step = iota + 1
	StepOpen        // the bytes are the header
	StepData        // the value is their offset
	StepEnd         // no data follows; the value is how much there was
	StepCredit      // the value is the offset that data may reach
	StepWant        // a writer waits
	StepClose       // an end's last record; the value is an Ending, and the bytes say why
	StepParcel      // with FeatureStripes: as StepData, but the bytes are only its size, as a u32
)

// An Ending says how one end left a stream.
type Ending uint64

// The endings. One that is not known counts as Aborted.
const (
	Finished  Ending = iota // after StepEnd
	Aborted                 // by the application
	Unhandled               // there is no handler
	Crowded                 // there is no memory
)

// FlagStream marks a chunk whose Seq is a stream's id.
const FlagStream = FlagFailed

// Limits on streams.
const (
	StreamWindow    = 32 << 10  // the credit that each direction starts with
	MaxStreamInline = 15 << 10  // the data in a stream frame; a chunk has more
	MaxStreamChunk  = 256 << 10 // the data in a chunk
	MaxBehind       = 1 << 20   // no record follows an unacknowledged parcel by this much Cost
)

const streamWords = 4

// A Record is a stream frame.
type Record struct {
	Step             Step
	ID, Value, Acked uint64
	Bytes            []byte
}

// Cost is what r counts towards MaxBehind.
func (r *Record) Cost() int { return 128 + len(r.Bytes) }

// Record decodes a stream frame. The bytes stay in f.
func (f Frame) Record() Record {
	return Record{Step(f.Word(0)), f.Word(1), f.Word(2), f.Word(3), f.Payload()[8*streamWords:]}
}

// Append appends the frame.
func (r *Record) Append(b []byte, channel uint32, checksums bool) []byte {
	prefix, start := Prefix{Type: TypeStream, Channel: channel}, len(b)
	b = append(prefix.AppendWords(b, 0, false, uint64(r.Step), r.ID, r.Value, r.Acked), r.Bytes...)
	prefix.Seal(b[start:], 0, checksums)
	return b
}

// IsStream reports whether f is a stream frame or a stream's chunk.
func (f Frame) IsStream() bool {
	return f.Type() == TypeStream || f.Type() == TypeChunk && f.Has(FlagStream)
}
