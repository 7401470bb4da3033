//go:build rdma && linux && cgo

// Thin wrappers over rdma-core, which is loaded at run time. Unless a comment says
// otherwise, an int result is 0 or an errno, whatever the style of the wrapped call.

#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>

// The most requests that one call takes.
enum { XV_BATCH = 64 };

// Go fills these and C chains them, so that no Go memory holds a pointer for C.
struct xv_send {
	uint64_t id, addr, window, region;
	uint32_t op, flags, key, access, segments;
};
struct xv_recv {
	uint64_t id;
	struct ibv_sge segment;
};
struct xv_result {
	int count, err;
};
struct xv_event {
	struct rdma_cm_id *id, *listener;
	int kind, status;
	uint8_t initiator_depth, responder_resources, length, data[255];
};
struct xv_device_event {
	int kind;
	uint32_t element;
};

// For binding.c: run(args) on the thread of thread.c.
struct xv_args {
	void *object, *a, *b;
	int n, size;
};
int xv_start_thread(void);
int xv_on_thread(int (*run)(struct xv_args), struct xv_args args);
// The same on a thread of its own, for a call that may block.
int xv_beside_thread(int (*run)(struct xv_args), struct xv_args args);

// Returns NULL, or why a library did not load.
const char *xv_load(void);
// Returns the number of usable devices, or a negative errno.
int xv_count_devices(void);
void xv_refresh(void);
// Reports whether the process has changed its user or group since it started.
int xv_changed_identity(void);

int xv_create_channel(struct rdma_event_channel **out);
void xv_destroy_channel(struct rdma_event_channel *channel);
int xv_next_event(struct rdma_event_channel *channel, struct xv_event *out);
int xv_create_id(struct rdma_event_channel *channel, struct rdma_cm_id **out);
int xv_destroy_id(struct rdma_cm_id *id);
int xv_bind(struct rdma_cm_id *id, void *addr);
int xv_listen(struct rdma_cm_id *id, int backlog);
int xv_resolve_addr(struct rdma_cm_id *id, void *from, void *to, int ms);
int xv_resolve_route(struct rdma_cm_id *id, int ms);
int xv_set_option(struct rdma_cm_id *id, int name, void *value, int size);
int xv_connect(struct rdma_cm_id *id, struct rdma_conn_param param, void *data);
int xv_accept(struct rdma_cm_id *id, struct rdma_conn_param param, void *data);
int xv_reject(struct rdma_cm_id *id, void *data, uint8_t length);
int xv_notify(struct rdma_cm_id *id);
int xv_disconnect(struct rdma_cm_id *id);

// An empty name means the first device.
int xv_open_device(const char *name, struct ibv_context **out);
void xv_close_device(struct ibv_context *context);
int xv_query_gid(struct ibv_context *context, uint8_t port, int index, void *out);
int xv_query_device(struct ibv_context *context, struct ibv_device_attr *out);
int xv_query_port(struct ibv_context *context, uint8_t port, struct ibv_port_attr *out);
int xv_next_device_event(struct ibv_context *context, struct xv_device_event *out);
int xv_alloc_pd(struct ibv_context *context, struct ibv_pd **out);
int xv_dealloc_pd(struct ibv_pd *pd);
int xv_reg_mr(struct ibv_pd *pd, uintptr_t addr, size_t length, int access, struct ibv_mr **out);
int xv_dereg_mr(struct ibv_mr *mr);
int xv_alloc_mw(struct ibv_pd *pd, struct ibv_mw **out);
int xv_dealloc_mw(struct ibv_mw *mw);

int xv_create_cq(struct ibv_context *context, int entries, struct ibv_cq **out);
int xv_destroy_cq(struct ibv_cq *cq);
int xv_take_cq_event(struct ibv_cq *cq);
void xv_ack_cq_events(struct ibv_cq *cq, unsigned n);
struct xv_result xv_poll(struct ibv_cq *cq, int arm, struct ibv_wc *out, int n);

int xv_create_srq(struct ibv_pd *pd, uint32_t depth, struct ibv_srq **out);
int xv_destroy_srq(struct ibv_srq *srq);
// In these two, id is NULL for a QP that the connection manager does not know.
int xv_create_qp(struct rdma_cm_id *id, struct ibv_pd *pd, struct ibv_cq *cq, struct ibv_srq *srq, struct ibv_qp_cap *cap, struct ibv_qp **out);
int xv_destroy_qp(struct rdma_cm_id *id, struct ibv_qp *qp);
int xv_init_qp(struct ibv_qp *qp, uint8_t port);
// Moves a QP from INIT to RTS. path has the attributes of both steps.
int xv_connect_qp(struct ibv_qp *qp, struct ibv_qp_attr *path);
int xv_break_qp(struct ibv_qp *qp);
int xv_set_rnr_timer(struct ibv_qp *qp, uint8_t code);
// With confined, the post is made on the thread that opened the device.
struct xv_result xv_post_send(struct ibv_qp *qp, int confined, struct xv_send *requests, int n, struct ibv_sge *segments);
// Posts to srq unless it is NULL.
struct xv_result xv_post_recv(struct ibv_qp *qp, struct ibv_srq *srq, struct xv_recv *requests, int n);
