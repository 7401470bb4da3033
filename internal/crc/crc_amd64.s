#include "textflag.h"

// func Update(sum uint32, p []byte) uint32
TEXT ·Update(SB), NOSPLIT, $0-36
	MOVQ p_len+16(FP), CX
	CMPQ CX, ·longFrom(SB)
	JLT  short
	JMP  ·long(SB)

short:
	MOVL sum+0(FP), AX
	MOVQ p_base+8(FP), SI
	NOTL AX
	SUBQ $16, CX
	JLT  tail

pairs:
	CRC32Q (SI), AX
	CRC32Q 8(SI), AX
	ADDQ   $16, SI
	SUBQ   $16, CX
	JGE    pairs

tail:
	// The low four bits of CX are still those of the length.
	TESTB  $8, CX
	JEQ    four
	CRC32Q (SI), AX
	ADDQ   $8, SI

four:
	TESTB  $7, CX
	JEQ    done
	TESTB  $4, CX
	JEQ    two
	CRC32L (SI), AX
	ADDQ   $4, SI

two:
	TESTB  $2, CX
	JEQ    one
	CRC32W (SI), AX
	ADDQ   $2, SI

one:
	TESTB  $1, CX
	JEQ    done
	CRC32B (SI), AX

done:
	NOTL AX
	MOVL AX, ret+32(FP)
	RET

// CARRY moves the 64 bytes in acc forward by the distance that by stands for, and adds those that lie there.
#define CARRY(acc, by, there, scratch) \
	VPCLMULQDQ $0x00, by, acc, scratch \
	VPCLMULQDQ $0x11, by, acc, acc     \
	VPTERNLOGQ $0x96, there, scratch, acc

// func fold(sum uint32, p []byte, factors *[4]uint64) uint32
TEXT ·fold(SB), NOSPLIT, $64-44
	MOVL sum+0(FP), AX
	MOVQ p_base+8(FP), SI
	MOVQ p_len+16(FP), CX
	MOVQ factors+32(FP), DX
	NOTL AX
	VBROADCASTI32X4 (DX), Z8
	VBROADCASTI32X4 16(DX), Z9

	VMOVD     AX, X0
	VPXORQ    (SI), Z0, Z0
	VMOVDQU64 64(SI), Z1
	VMOVDQU64 128(SI), Z2
	VMOVDQU64 192(SI), Z3
	ADDQ      $256, SI
	SUBQ      $512, CX
	JLT       merge

rounds:
	CARRY(Z0, Z8, (SI), Z4)
	CARRY(Z1, Z8, 64(SI), Z5)
	CARRY(Z2, Z8, 128(SI), Z6)
	CARRY(Z3, Z8, 192(SI), Z7)
	ADDQ $256, SI
	SUBQ $256, CX
	JGE  rounds

merge:
	CARRY(Z0, Z9, Z1, Z4)
	CARRY(Z0, Z9, Z2, Z4)
	CARRY(Z0, Z9, Z3, Z4)
	ADDQ $256, CX
	JEQ  reduce

lines:
	CARRY(Z0, Z9, (SI), Z4)
	ADDQ $64, SI
	SUBQ $64, CX
	JGT  lines

reduce:
	// The last 64 bytes now have the checksum of the whole.
	VMOVDQU64 Z0, (SP)
	VZEROUPPER
	XORL   AX, AX
	CRC32Q (SP), AX
	CRC32Q 8(SP), AX
	CRC32Q 16(SP), AX
	CRC32Q 24(SP), AX
	CRC32Q 32(SP), AX
	CRC32Q 40(SP), AX
	CRC32Q 48(SP), AX
	CRC32Q 56(SP), AX
	NOTL   AX
	MOVL   AX, ret+40(FP)
	RET
