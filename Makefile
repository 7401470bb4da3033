# Each target installs what it needs and the machine lacks, through scripts/setup.

LINT := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/goxio/bin/golangci-lint
GUEST := $(CURDIR)/scripts/rdma-vm
MODULES := $(shell scripts/modules)
FUZZTIME ?= 10s
LIBRARY := ./mempool ./xio/... ./messenger/... ./observe/admin
UNOPTIMISED := -gcflags 'all=-N -l'

MAKEFLAGS += --no-print-directory
.PHONY: help test behind-guest setup lint build cross api test-host test-guest test-guests dist fuzz interop rdma-demo rdma-check bench

help: ## list the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  make %-11s %s\n", $$1, $$2 }' Makefile

test: setup ## every check: lint, builds, and tests with the race detector, Ceph and the RDMA guests
	@$(MAKE) build
	@$(MAKE) -j 2 test-guest behind-guest
	@$(MAKE) test-host

# The guest leaves much of two cores idle. What watches no clock takes that time, and
# ends with compiling the tests of test-host.
behind-guest:
	@for target in lint cross api; do nice -n 19 $(MAKE) $$target || exit; done
	@for module in $(MODULES); do nice -n 19 go -C $$module test -race -exec true ./... >/dev/null || exit; done

setup:
	@scripts/setup make rdma guest ceph lint apidiff

lint: ## golangci-lint, with and without the RDMA binding
	@scripts/setup rdma lint
	for module in $(MODULES); do (cd $$module && $(LINT) run ./...) || exit; done
	$(LINT) run --build-tags rdma ./...

build: ## build and vet, with and without the RDMA binding
	@scripts/setup rdma
	for module in $(MODULES); do go -C $$module build -o /dev/null ./... && go -C $$module vet ./... || exit; done
	go build -tags rdma ./...
	go vet -tags rdma ./...

cross: ## build without cgo, and the library for linux/arm64 and darwin/arm64
	CGO_ENABLED=0 go build ./...
	CGO_ENABLED=0 go build -tags rdma ./...
	CGO_ENABLED=0 GOOS=linux GOARCH=arm64 go build $(UNOPTIMISED) $(LIBRARY)
	CGO_ENABLED=0 GOOS=darwin GOARCH=arm64 go build $(UNOPTIMISED) $(LIBRARY)

api: ## compare the public API with what users were promised
	scripts/api check

# GOXIO_REQUIRE turns a test that would skip, for want of Ceph or the guest, into a failure.
# The runner does the same for every skip that it does not expect.
test-host: ## the tests that run on this machine: with the race detector, and without it those that need that
	@scripts/setup make rdma ceph
	for module in $(MODULES); do go -C $$module mod download || exit; done
	for module in $(MODULES); do GOXIO_REQUIRE=1 go run ./test/runner $$module || exit; done

GUEST_TEST = GOXIO_REQUIRE=1 RDMA_VM_TIMEOUT=1260 go test -tags rdma -timeout 20m -count 1 -p 1 -exec $(GUEST)
GUEST_PACKAGES = $$(grep -rl --include '*_test.go' '^func Test.*Guest' . | xargs -n 1 dirname | sort -u)
NEWER_GUESTS := rxe-6.12 siw-6.12

test-guest: ## the tests that need verbs devices on Linux 6.1's Soft-RoCE, and a short set in the other guests
	@scripts/setup rdma guest
	$(GUEST_TEST) -run Guest $(GUEST_PACKAGES)
	for guest in $(NEWER_GUESTS); do RDMA_VM_GUEST=$$guest $(GUEST_TEST) -short -run '^TestGuest$$' ./test/rdmalab || exit; done

test-guests: ## all of those in all three guests: Soft-RoCE on Linux 6.1 and 6.12, and Soft-iWARP
	@scripts/setup rdma guest
	for guest in rxe-6.1 $(NEWER_GUESTS); do RDMA_VM_GUEST=$$guest $(GUEST_TEST) -run Guest $(GUEST_PACKAGES) || exit; done

dist: ## an archive of the commands and the manual, for GOOS and GOARCH
	@scripts/dist

fuzz: ## each fuzz target for FUZZTIME; FUZZ=PATTERN picks some
	scripts/fuzz $(FUZZTIME) '$(value FUZZ)'

interop: ## the Ceph tests against releases 18 and 20, the kernel's client and Ceph's RDMA stack (needs root; fetches 1.6 GB once)
	@scripts/setup ceph
	scripts/interop
	@scripts/setup rdma guest
	scripts/ceph-kernel
	scripts/ceph-rdma
	scripts/interop with sid go test -count 1 -run Ceph ./cmd/xio-bench

rdma-demo: ## verified messenger calls over real queue pairs, in the Soft-RoCE guest
	@scripts/setup rdma guest
	go build -tags rdma -o bin/xio-bench ./cmd/xio-bench
	$(GUEST) scripts/rdma-demo bin/xio-bench

rdma-check: ## check real adapters between the addresses SERVER and CLIENT
	@scripts/setup rdma
	scripts/rdma-check $(SERVER) $(CLIENT)

bench: ## measure against the floors and peers, and rewrite docs/performance.md; BENCH=FLAGS picks rows
	@scripts/setup rdma guest ucx
	PATH="$${XDG_CACHE_HOME:-$$HOME/.cache}/goxio/ucx/bin:$$PATH" go -C bench run . $(or $(BENCH),--write)
