package cephx

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/hmac"
	"crypto/sha256"
	"crypto/sha512"
	"crypto/subtle"
	"encoding/binary"
	"errors"
	"slices"

	"github.com/goxio/goxio/messenger/denc"
)

// A usage keeps what AES256K sealed for one purpose from being opened for another.
type usage uint32

const (
	useConnectionSecret usage = 0x03
	useSessionKey       usage = 0x04
	useTicketBlob       usage = 0x05
	useAuthorizer       usage = 0x10
	useChallenge        usage = 0x11
	useAuthorizerReply  usage = 0x12
	useRotatingSecrets  usage = 0x20
	useTicketInfo       usage = 0x30
)

const (
	blockSize = aes.BlockSize
	macSize   = 24
	// envelopeMagic opens every plaintext. With AES it is the only integrity check.
	envelopeMagic = 0xff009cad8826aa55
	fixedIV       = "cephsageyudagreg"
)

// One error for every failure, so that it cannot serve as a padding oracle.
var errWrongKey = errors.New("sealed with another key, or damaged")

// seal encrypts what fields writes.
func (k Key) seal(use usage, fields func(*denc.Encoder)) []byte {
	var e denc.Encoder
	e.U8(1)
	e.U64(envelopeMagic)
	fields(&e)
	if k.kind == AES256K {
		return encryptCTS(k.bytes(), use, randomBytes(blockSize), e.Encoded())
	}
	return encryptCBC(k.bytes(), e.Encoded())
}

// open decrypts sealed and lets fields read it.
func (k Key) open(use usage, sealed []byte, fields func(*denc.Decoder)) error {
	var plain []byte
	switch k.kind {
	case AES:
		plain = decryptCBC(k.bytes(), sealed)
	case AES256K:
		plain = decryptCTS(k.bytes(), use, sealed)
	}
	d := denc.NewDecoder(plain)
	if d.Skip(1); d.U64() != envelopeMagic {
		return errWrongKey
	}
	fields(d)
	return d.Err()
}

// proof shows at login that the client holds k.
func (k Key) proof(serverChallenge, clientChallenge uint64) (folded uint64) {
	challenges := func(e *denc.Encoder) {
		e.U64(serverChallenge)
		e.U64(clientChallenge)
	}
	var digest []byte
	if k.kind == AES256K {
		digest = k.Sign(denc.Encode(challenges))
	} else {
		digest = denc.Encode(func(e *denc.Encoder) { e.Bytes(k.seal(0, challenges)) })
	}
	for d := denc.NewDecoder(digest); d.Remaining() >= 8; {
		folded ^= d.U64()
	}
	return folded
}

// Sign returns the HMAC-SHA256 of p under k. Both ends of a handshake sign what
// they received with the session key, which shows that nobody changed it.
func (k Key) Sign(p []byte) []byte {
	mac := hmac.New(sha256.New, k.bytes())
	mac.Write(p)
	return mac.Sum(nil)
}

// MessageSigner returns the function that signs a msgr1 message under a session key, given the block
// of its CRCs and lengths. It overwrites the block, and is for one goroutine at a time.
func (k Key) MessageSigner() func(block *[32]byte) uint64 {
	fold := func(p *[32]byte) uint64 {
		le := binary.LittleEndian
		return le.Uint64(p[:]) ^ le.Uint64(p[8:]) ^ le.Uint64(p[16:]) ^ le.Uint64(p[24:])
	}
	if k.kind != AES {
		mac := hmac.New(sha256.New, k.bytes())
		return func(p *[32]byte) uint64 {
			mac.Reset()
			mac.Write(p[:])
			mac.Sum(p[:0])
			return fold(p)
		}
	}
	block, iv := cbcCipher(k.bytes()), []byte(fixedIV)
	return func(p *[32]byte) uint64 { // Two blocks of CBC. The padding would come after them.
		first, second := p[:blockSize], p[blockSize:]
		subtle.XORBytes(first, first, iv)
		block.Encrypt(first, first)
		subtle.XORBytes(second, second, first)
		block.Encrypt(second, second)
		return fold(p)
	}
}

func newCipher(secret []byte) cipher.Block {
	block, err := aes.NewCipher(secret)
	if err != nil {
		panic(err) // Every Key's size was checked when it was made.
	}
	return block
}

// cbcCipher is AES-128 whatever the secret's length, as in Ceph.
func cbcCipher(secret []byte) cipher.Block { return newCipher(secret[:secretSizes[AES]]) }

func encryptCBC(secret, plain []byte) []byte {
	padding := blockSize - len(plain)%blockSize
	p := slices.Concat(plain, bytes.Repeat([]byte{byte(padding)}, padding))
	cipher.NewCBCEncrypter(cbcCipher(secret), []byte(fixedIV)).CryptBlocks(p, p)
	return p
}

func decryptCBC(secret, sealed []byte) []byte {
	if len(sealed) == 0 || len(sealed)%blockSize != 0 {
		return nil
	}
	p := make([]byte, len(sealed))
	cipher.NewCBCDecrypter(cbcCipher(secret), []byte(fixedIV)).CryptBlocks(p, sealed)
	padding := int(p[len(p)-1])
	if padding == 0 || padding > blockSize || !bytes.HasSuffix(p, bytes.Repeat(p[len(p)-1:], padding)) {
		return nil
	}
	return p[:len(p)-padding]
}

// deriveKey is the key derivation of RFC 8009, section 3.
func deriveKey(secret []byte, use usage, label byte, size int) []byte {
	input := binary.BigEndian.AppendUint32([]byte{0, 0, 0, 1}, uint32(use))
	input = binary.BigEndian.AppendUint32(append(input, label, 0), uint32(8*size))
	mac := hmac.New(sha512.New384, secret)
	mac.Write(input)
	return mac.Sum(nil)[:size]
}

func ctsCipher(secret []byte, use usage) cipher.Block {
	return newCipher(deriveKey(secret, use, 0xaa, 32))
}

func ctsMAC(secret []byte, use usage, ciphertext []byte) []byte {
	mac := hmac.New(sha512.New384, deriveKey(secret, use, 0x55, macSize))
	mac.Write(make([]byte, blockSize))
	mac.Write(ciphertext)
	return mac.Sum(nil)[:macSize]
}

// encryptCTS is CBC with ciphertext stealing: the last two blocks are swapped,
// and the result is cut to the length of the input. Plain is never empty.
func encryptCTS(secret []byte, use usage, confounder, plain []byte) []byte {
	size := blockSize + len(plain)
	p := slices.Concat(confounder, plain, make([]byte, -size&(blockSize-1)))
	cipher.NewCBCEncrypter(ctsCipher(secret, use), make([]byte, blockSize)).CryptBlocks(p, p)
	last := len(p) - blockSize
	p = slices.Concat(p[:last-blockSize], p[last:], p[last-blockSize:last])[:size]
	return append(p, ctsMAC(secret, use, p)...)
}

func decryptCTS(secret []byte, use usage, sealed []byte) []byte {
	size := len(sealed) - macSize
	if size <= blockSize || !hmac.Equal(sealed[size:], ctsMAC(secret, use, sealed[:size])) {
		return nil
	}
	block := ctsCipher(secret, use)
	cut := (size - 1) / blockSize * blockSize
	final, short := sealed[cut-blockSize:cut], sealed[cut:size]
	// The final block was padded with zeros, so it decrypts to the stolen bytes.
	stolen := make([]byte, blockSize)
	block.Decrypt(stolen, final)
	p := slices.Concat(sealed[:cut-blockSize], short, stolen[len(short):], final)
	cipher.NewCBCDecrypter(block, make([]byte, blockSize)).CryptBlocks(p, p)
	return p[blockSize:size]
}
