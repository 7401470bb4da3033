//go:build rdma && linux && cgo

#include "binding.h"

#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/auxv.h>
#include <unistd.h>

#define SYMBOLS(X) \
	X(ibv_ack_async_event) X(ibv_ack_cq_events) X(ibv_alloc_pd) X(ibv_create_comp_channel) \
	X(ibv_create_cq) X(ibv_create_srq) X(ibv_dealloc_pd) X(ibv_dereg_mr) \
	X(ibv_destroy_comp_channel) X(ibv_destroy_cq) X(ibv_destroy_qp) X(ibv_destroy_srq) \
	X(ibv_fork_init) X(ibv_free_device_list) X(ibv_get_async_event) X(ibv_get_cq_event) \
	X(ibv_get_device_list) X(ibv_modify_qp) X(ibv_query_device) X(ibv_query_port) X(ibv_reg_mr) \
	X(ibv_close_device) X(ibv_create_qp) X(ibv_open_device) X(ibv_query_gid) \
	X(rdma_accept) X(rdma_ack_cm_event) X(rdma_bind_addr) X(rdma_connect) \
	X(rdma_create_event_channel) X(rdma_create_id) X(rdma_create_qp) \
	X(rdma_destroy_event_channel) X(rdma_destroy_id) X(rdma_disconnect) X(rdma_free_devices) \
	X(rdma_get_cm_event) X(rdma_get_devices) X(rdma_listen) X(rdma_notify) X(rdma_reject) \
	X(rdma_resolve_addr) X(rdma_resolve_route) X(rdma_set_option)

#define DECLARE(name) static __typeof__(name) *dl_##name;
SYMBOLS(DECLARE)
DECLARE(ibv_reg_mr_iova2) // NULL before rdma-core 28

static const char *load_error(void) {
	static char text[512];
	snprintf(text, sizeof text, "%s", dlerror());
	return text;
}

const char *xv_load(void) {
	// A search of librdmacm also covers libibverbs, on which it depends.
	void *library = dlopen("librdmacm.so.1", RTLD_NOW);
	if (!library)
		return load_error();
#define RESOLVE(name) if (!(dl_##name = dlsym(library, #name))) return load_error();
	SYMBOLS(RESOLVE)
	dl_ibv_reg_mr_iova2 = dlsym(library, "ibv_reg_mr_iova2");

	// Recent kernels protect pinned pages across fork by themselves.
	enum { FORK_DISABLED = 0 };
	int (*fork_status)(void) = dlsym(library, "ibv_is_fork_initialized");
	if (!fork_status || fork_status() == FORK_DISABLED)
		dl_ibv_fork_init();
	return xv_start_thread() ? "cannot start a thread" : NULL;
}

static int errno_if(int failed) { return !failed ? 0 : errno ? errno : EIO; }

// Once a device is unplugged, the kernel has destroyed its objects and answers EIO.
static int destroyed(int err) { return err == EIO ? 0 : err; }

int xv_changed_identity(void) { return geteuid() != getauxval(AT_EUID) || getegid() != getauxval(AT_EGID); }

#define ON_THREAD(run, ...) xv_on_thread(run, (struct xv_args){__VA_ARGS__})

static int count_devices(struct xv_args x) {
	struct ibv_device **list = dl_ibv_get_device_list(&x.n);
	if (!list)
		return -errno_if(1);
	dl_ibv_free_device_list(list);
	return x.n;
}
int xv_count_devices(void) { return ON_THREAD(count_devices, NULL); }

static int refresh(struct xv_args x) {
	struct ibv_context **list = dl_rdma_get_devices(&x.n);
	if (list)
		dl_rdma_free_devices(list);
	return 0;
}
void xv_refresh(void) { ON_THREAD(refresh, NULL); }

static int create_channel(struct xv_args x) { return errno_if(!(*(void **)x.a = dl_rdma_create_event_channel())); }
int xv_create_channel(struct rdma_event_channel **out) { return ON_THREAD(create_channel, .a = out); }

void xv_destroy_channel(struct rdma_event_channel *channel) { dl_rdma_destroy_event_channel(channel); }

static int next_event(struct xv_args x) {
	struct rdma_cm_event *event;
	if (dl_rdma_get_cm_event(x.object, &event))
		return errno_if(1);
	struct rdma_conn_param *conn = &event->param.conn;
	struct xv_event *out = x.a;
	*out = (struct xv_event){
		.id = event->id,
		.listener = event->listen_id,
		.kind = event->event,
		.status = event->status,
		.initiator_depth = conn->initiator_depth,
		.responder_resources = conn->responder_resources,
	};
	if (conn->private_data)
		memcpy(out->data, conn->private_data, out->length = conn->private_data_len);
	dl_rdma_ack_cm_event(event);
	return 0;
}
int xv_next_event(struct rdma_event_channel *channel, struct xv_event *out) { return ON_THREAD(next_event, channel, out); }

static int create_id(struct xv_args x) { return errno_if(dl_rdma_create_id(x.object, x.a, NULL, RDMA_PS_TCP)); }
int xv_create_id(struct rdma_event_channel *channel, struct rdma_cm_id **out) { return ON_THREAD(create_id, channel, out); }

static int destroy_id(struct xv_args x) { return errno_if(dl_rdma_destroy_id(x.object)); }
int xv_destroy_id(struct rdma_cm_id *id) { return ON_THREAD(destroy_id, id); }

static int bind_addr(struct xv_args x) { return errno_if(dl_rdma_bind_addr(x.object, x.a)); }
int xv_bind(struct rdma_cm_id *id, void *addr) { return ON_THREAD(bind_addr, id, addr); }

static int listen_id(struct xv_args x) { return errno_if(dl_rdma_listen(x.object, x.n)); }
int xv_listen(struct rdma_cm_id *id, int backlog) { return ON_THREAD(listen_id, id, .n = backlog); }

static int resolve_addr(struct xv_args x) { return errno_if(dl_rdma_resolve_addr(x.object, x.a, x.b, x.n)); }
int xv_resolve_addr(struct rdma_cm_id *id, void *from, void *to, int ms) { return ON_THREAD(resolve_addr, id, from, to, ms); }

static int resolve_route(struct xv_args x) { return errno_if(dl_rdma_resolve_route(x.object, x.n)); }
int xv_resolve_route(struct rdma_cm_id *id, int ms) { return ON_THREAD(resolve_route, id, .n = ms); }

static int set_option(struct xv_args x) { return errno_if(dl_rdma_set_option(x.object, RDMA_OPTION_ID, x.n, x.a, x.size)); }
int xv_set_option(struct rdma_cm_id *id, int name, void *value, int size) { return ON_THREAD(set_option, id, value, .n = name, .size = size); }

static int connect_id(struct xv_args x) { return errno_if(dl_rdma_connect(x.object, x.a)); }
int xv_connect(struct rdma_cm_id *id, struct rdma_conn_param param, void *data) {
	param.private_data = data;
	int may_block = id->verbs->device->transport_type == IBV_TRANSPORT_IWARP;
	return (may_block ? xv_beside_thread : xv_on_thread)(connect_id, (struct xv_args){id, &param});
}

static int accept_id(struct xv_args x) { return errno_if(dl_rdma_accept(x.object, x.a)); }
int xv_accept(struct rdma_cm_id *id, struct rdma_conn_param param, void *data) {
	param.private_data = data;
	return ON_THREAD(accept_id, id, &param);
}

static int reject(struct xv_args x) { return errno_if(dl_rdma_reject(x.object, x.a, x.n)); }
int xv_reject(struct rdma_cm_id *id, void *data, uint8_t length) { return ON_THREAD(reject, id, data, .n = length); }

static int notify(struct xv_args x) { return errno_if(dl_rdma_notify(x.object, IBV_EVENT_COMM_EST)); }
int xv_notify(struct rdma_cm_id *id) { return ON_THREAD(notify, id); }

static int disconnect(struct xv_args x) { return errno_if(dl_rdma_disconnect(x.object)); }
int xv_disconnect(struct rdma_cm_id *id) { return ON_THREAD(disconnect, id); }

static int open_device(struct xv_args x) {
	const char *name = x.a;
	struct ibv_device **list = dl_ibv_get_device_list(NULL), **found = list;
	if (!list)
		return errno_if(1);
	while (*found && *name && strcmp((*found)->name, name))
		found++;
	int err = !*found ? ENODEV : errno_if(!(*(void **)x.b = dl_ibv_open_device(*found)));
	dl_ibv_free_device_list(list);
	return err;
}
int xv_open_device(const char *name, struct ibv_context **out) { return ON_THREAD(open_device, NULL, (void *)name, out); }

static int close_device(struct xv_args x) { return dl_ibv_close_device(x.object); }
void xv_close_device(struct ibv_context *context) { ON_THREAD(close_device, context); }

int xv_query_gid(struct ibv_context *context, uint8_t port, int index, void *out) {
	union ibv_gid gid;
	if (dl_ibv_query_gid(context, port, index, &gid))
		return EINVAL;
	memcpy(out, &gid, sizeof gid);
	return 0;
}

int xv_query_device(struct ibv_context *context, struct ibv_device_attr *out) { return dl_ibv_query_device(context, out); }

int xv_query_port(struct ibv_context *context, uint8_t port, struct ibv_port_attr *out) {
	memset(out, 0, sizeof *out);
	return dl_ibv_query_port(context, port, (void *)out);
}

int xv_next_device_event(struct ibv_context *context, struct xv_device_event *out) {
	struct ibv_async_event event;
	if (dl_ibv_get_async_event(context, &event))
		return errno_if(1);
	out->kind = event.event_type;
	switch (event.event_type) {
	case IBV_EVENT_QP_FATAL:
	case IBV_EVENT_QP_REQ_ERR:
	case IBV_EVENT_QP_ACCESS_ERR:
	case IBV_EVENT_COMM_EST:
	case IBV_EVENT_QP_LAST_WQE_REACHED:
		out->element = event.element.qp->qp_num;
		break;
	default:
		out->element = event.element.port_num;
	}
	dl_ibv_ack_async_event(&event);
	return 0;
}

int xv_alloc_pd(struct ibv_context *context, struct ibv_pd **out) { return errno_if(!(*out = dl_ibv_alloc_pd(context))); }

int xv_dealloc_pd(struct ibv_pd *pd) { return destroyed(dl_ibv_dealloc_pd(pd)); }

int xv_reg_mr(struct ibv_pd *pd, uintptr_t addr, size_t length, int access, struct ibv_mr **out) {
	// Only the newer call drops the optional kinds of access that the kernel does not know.
	*out = dl_ibv_reg_mr_iova2 ? dl_ibv_reg_mr_iova2(pd, (void *)addr, length, addr, access)
				   : dl_ibv_reg_mr(pd, (void *)addr, length, access & ~IBV_ACCESS_RELAXED_ORDERING);
	return errno_if(!*out);
}

int xv_dereg_mr(struct ibv_mr *mr) { return destroyed(dl_ibv_dereg_mr(mr)); }

int xv_alloc_mw(struct ibv_pd *pd, struct ibv_mw **out) { return errno_if(!(*out = ibv_alloc_mw(pd, IBV_MW_TYPE_2))); }

int xv_dealloc_mw(struct ibv_mw *mw) { return destroyed(ibv_dealloc_mw(mw)); }

int xv_create_cq(struct ibv_context *context, int entries, struct ibv_cq **out) {
	struct ibv_comp_channel *channel = dl_ibv_create_comp_channel(context);
	if (!channel)
		return errno_if(1);
	// Successive queues interrupt different cores.
	static _Atomic unsigned turn;
	int vector = context->num_comp_vectors > 0 ? turn++ % context->num_comp_vectors : 0;
	int err = errno_if(!(*out = dl_ibv_create_cq(context, entries, NULL, channel, vector)));
	if (err)
		dl_ibv_destroy_comp_channel(channel);
	return err;
}

int xv_destroy_cq(struct ibv_cq *cq) {
	struct ibv_comp_channel *channel = cq->channel;
	int err = dl_ibv_destroy_cq(cq);
	if (err == EIO)
		channel->refcnt = 0; // or its descriptor would stay open
	if (!destroyed(err))
		dl_ibv_destroy_comp_channel(channel);
	return destroyed(err);
}

int xv_take_cq_event(struct ibv_cq *cq) {
	struct ibv_cq *named;
	void *context;
	return errno_if(dl_ibv_get_cq_event(cq->channel, &named, &context));
}

void xv_ack_cq_events(struct ibv_cq *cq, unsigned n) { dl_ibv_ack_cq_events(cq, n); }

struct xv_result xv_poll(struct ibv_cq *cq, int arm, struct ibv_wc *out, int n) {
	int err = arm ? ibv_req_notify_cq(cq, 0) : 0;
	if (err)
		return (struct xv_result){0, err};
	n = ibv_poll_cq(cq, n, out);
	return n < 0 ? (struct xv_result){0, EIO} : (struct xv_result){n, 0};
}

int xv_create_srq(struct ibv_pd *pd, uint32_t depth, struct ibv_srq **out) {
	struct ibv_srq_init_attr attr = {.attr = {.max_wr = depth, .max_sge = 1}};
	return errno_if(!(*out = dl_ibv_create_srq(pd, &attr)));
}

int xv_destroy_srq(struct ibv_srq *srq) { return destroyed(dl_ibv_destroy_srq(srq)); }

static int create_qp(struct xv_args x) { return errno_if(dl_rdma_create_qp(x.object, x.a, x.b)); }
int xv_create_qp(struct rdma_cm_id *id, struct ibv_pd *pd, struct ibv_cq *cq, struct ibv_srq *srq, struct ibv_qp_cap *cap, struct ibv_qp **out) {
	struct ibv_qp_init_attr attr = {.send_cq = cq, .recv_cq = cq, .srq = srq, .cap = *cap, .qp_type = IBV_QPT_RC};
	int err = id ? ON_THREAD(create_qp, id, pd, &attr) : errno_if(!(*out = dl_ibv_create_qp(pd, &attr)));
	if (id)
		*out = id->qp;
	*cap = attr.cap;
	return err;
}

// rdma_destroy_qp would hide a failure.
int xv_destroy_qp(struct rdma_cm_id *id, struct ibv_qp *qp) {
	int err = destroyed(dl_ibv_destroy_qp(qp));
	if (!err && id)
		id->qp = NULL;
	return err;
}

int xv_init_qp(struct ibv_qp *qp, uint8_t port) {
	struct ibv_qp_attr attr = {.qp_state = IBV_QPS_INIT, .port_num = port};
	return dl_ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_PORT | IBV_QP_PKEY_INDEX | IBV_QP_ACCESS_FLAGS);
}

int xv_connect_qp(struct ibv_qp *qp, struct ibv_qp_attr *path) {
	enum {
		TO_RECEIVE = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
		TO_SEND = IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC,
	};
	path->qp_state = IBV_QPS_RTR;
	int err = dl_ibv_modify_qp(qp, path, IBV_QP_STATE | TO_RECEIVE);
	path->qp_state = IBV_QPS_RTS;
	return err ? err : dl_ibv_modify_qp(qp, path, IBV_QP_STATE | TO_SEND);
}

int xv_break_qp(struct ibv_qp *qp) {
	return dl_ibv_modify_qp(qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE);
}

int xv_set_rnr_timer(struct ibv_qp *qp, uint8_t code) {
	return dl_ibv_modify_qp(qp, &(struct ibv_qp_attr){.min_rnr_timer = code}, IBV_QP_MIN_RNR_TIMER);
}

static int post_send(struct xv_args x) { return ibv_post_send(x.object, x.a, x.b); }
struct xv_result xv_post_send(struct ibv_qp *qp, int confined, struct xv_send *requests, int n, struct ibv_sge *segments) {
	struct ibv_send_wr list[XV_BATCH], *bad = list;
	for (int i = 0; i < n; i++) {
		struct xv_send *r = &requests[i];
		struct ibv_send_wr *wr = &list[i];
		*wr = (struct ibv_send_wr){.wr_id = r->id, .next = i + 1 < n ? wr + 1 : NULL, .opcode = r->op, .send_flags = r->flags};
		switch (r->op) {
		case IBV_WR_BIND_MW:
			wr->bind_mw.mw = (struct ibv_mw *)(uintptr_t)r->window;
			wr->bind_mw.rkey = r->key;
			wr->bind_mw.bind_info = (struct ibv_mw_bind_info){(struct ibv_mr *)(uintptr_t)r->region, segments->addr, segments->length, r->access};
			break;
		case IBV_WR_LOCAL_INV:
			wr->invalidate_rkey = r->key;
			break;
		default:
			wr->sg_list = segments;
			wr->num_sge = r->segments;
			wr->wr.rdma.remote_addr = r->addr;
			wr->wr.rdma.rkey = r->key;
		}
		segments += r->segments;
	}
	int err = confined ? ON_THREAD(post_send, qp, list, &bad) : ibv_post_send(qp, list, &bad);
	int posted = !err ? n : bad ? bad - list : 0;
	// Providers name a window by its current key, and leave it to us to keep that up to date.
	for (int i = 0; i < posted; i++)
		if (list[i].opcode == IBV_WR_BIND_MW)
			list[i].bind_mw.mw->rkey = list[i].bind_mw.rkey;
	return (struct xv_result){posted, err};
}

struct xv_result xv_post_recv(struct ibv_qp *qp, struct ibv_srq *srq, struct xv_recv *requests, int n) {
	struct ibv_recv_wr list[XV_BATCH], *bad = list;
	for (int i = 0; i < n; i++)
		list[i] = (struct ibv_recv_wr){requests[i].id, i + 1 < n ? &list[i + 1] : NULL, &requests[i].segment, 1};
	int err = srq ? ibv_post_srq_recv(srq, list, &bad) : ibv_post_recv(qp, list, &bad);
	return (struct xv_result){!err ? n : bad ? bad - list : 0, err};
}
