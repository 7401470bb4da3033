package wire

// With FeatureMetadata, the header of a request that has FlagMetadata is:
//
//	the application's header, the metadata, the size of the metadata u16
const metadataTrailer = 2

// FlagMetadata shares its bit with a flag that no message has.
const FlagMetadata = FlagReplies

// AppendMetadata appends what follows the header. A size that overflows also exceeds MaxHeader.
func AppendMetadata(header, metadata []byte) []byte {
	return le.AppendUint16(append(header, metadata...), uint16(len(metadata)))
}

// SplitMetadata is the reverse of AppendMetadata. Of a malformed header it returns nothing.
func SplitMetadata(whole []byte) (header, metadata []byte, ok bool) {
	end := len(whole) - metadataTrailer
	if end < 0 {
		return nil, nil, false
	}
	start := end - int(le.Uint16(whole[end:]))
	if start < 0 {
		return nil, nil, false
	}
	return whole[:start:start], whole[start:end:end], true
}

// A failed reply may have one segment, which a peer that does not know of it ignores:
//
//	code i32, data
const codeSize = 4

// AppendFailure appends that segment.
func AppendFailure(b []byte, code int32, data string) []byte {
	return append(le.AppendUint32(b, uint32(code)), data...)
}

// ParseFailure is the reverse of AppendFailure. A segment that is too short or too long says nothing.
func ParseFailure(segment []byte) (code int32, data string) {
	if len(segment) < codeSize || len(segment) > codeSize+MaxData {
		return 0, ""
	}
	return int32(le.Uint32(segment)), string(segment[codeSize:])
}
