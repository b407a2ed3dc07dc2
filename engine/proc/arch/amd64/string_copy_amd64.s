#include "textflag.h"

// func CopyWithStringStore(destination, source []byte)
TEXT ·CopyWithStringStore(SB), NOSPLIT, $0-48
	MOVQ destination_base+0(FP), DI
	MOVQ source_base+24(FP), SI
	MOVQ source_len+32(FP), CX
	REP; MOVSB
	RET
