#include "textflag.h"

// SUM leaves in AX the CRC-32C of the CX bytes at SI, and moves SI past them. It takes its labels.
#define SUM(words, tail, bytes, done) \
	MOVL   $-1, AX  \
	SUBQ   $8, CX   \
	JLT    tail     \
words:              \
	CRC32Q (SI), AX \
	ADDQ   $8, SI   \
	SUBQ   $8, CX   \
	JGE    words    \
tail:               \
	ADDQ   $8, CX   \
	JEQ    done     \
bytes:              \
	CRC32B (SI), AX \
	INCQ   SI       \
	DECQ   CX       \
	JNE    bytes    \
done:               \
	NOTL   AX

// func sumShortFrames(frames Frame, fill bool) (size int)
TEXT ·sumShortFrames(SB), NOSPLIT, $0-40
	MOVQ    frames_base+0(FP), DI
	MOVQ    frames_len+8(FP), R8
	MOVBLZX fill+24(FP), DX
	ADDQ    DI, R8

frame:
	CMPQ    DI, R8
	JCC     end
	MOVWLZX 4(DI), R9              // head size
	MOVL    16(DI), R10            // body size
	LEAQ    (R9)(R10*1), R11
	CMPQ    R11, $256
	JGE     end
	CMPB    10(DI), $0             // segments
	JEQ     head

	LEAQ  (DI)(R9*1), SI
	MOVQ  R10, CX
	SUM(bodyWords, bodyTail, bodyBytes, bodyDone)
	SHLQ  $32, AX
	ORQ   R10, AX                  // the segment's entry, stored whole as it is read below
	TESTL DX, DX
	JEQ   checkBody
	MOVQ  AX, 36(DI)

checkBody:
	CMPQ AX, 36(DI)
	JNE  end

head:
	LEAQ  4(DI), SI
	LEAQ  -4(R9), CX
	SUM(headWords, headTail, headBytes, headDone)
	TESTL DX, DX
	JEQ   checkHead
	MOVL  AX, (DI)

checkHead:
	CMPL AX, (DI)
	JNE  end
	ADDQ R11, DI
	JMP  frame

end:
	SUBQ frames_base+0(FP), DI
	MOVQ DI, size+32(FP)
	RET
