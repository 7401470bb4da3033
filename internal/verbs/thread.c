//go:build rdma && linux && cgo

// Go calls C from any thread, but librdmacm works reliably on only one, so its calls are
// passed to the thread of this file. They are all on the paths of setup and teardown.
//
// The kernel refuses a write to an RDMA descriptor from a thread whose credentials are
// not the very ones that opened it, and after setuid each thread has its own.
//
// librdmacm 44 also sorts devices by the low 32 bits of the difference of their addresses.
// Each thread allocates from its own arena, so a device that another thread discovers
// breaks the order: the library forgets devices that exist, and in the end deadlocks.

#include "binding.h"

#include <pthread.h>
#include <semaphore.h>
#include <signal.h>

static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;
static sem_t asked, answered;
static struct job {
	int (*run)(struct xv_args);
	struct xv_args args;
	int result;
} job;

static void await(sem_t *sem) {
	while (sem_wait(sem))
		;
}

static void *serve(void *unused) {
	for (;;) {
		await(&asked);
		job.result = job.run(job.args);
		sem_post(&answered);
	}
	return unused;
}

int xv_start_thread(void) {
	sem_init(&asked, 0, 0);
	sem_init(&answered, 0, 0);
	sigset_t all, old;
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &old);
	pthread_t thread;
	int err = pthread_create(&thread, NULL, serve, NULL);
	pthread_sigmask(SIG_SETMASK, &old, NULL);
	return err;
}

int xv_on_thread(int (*run)(struct xv_args), struct xv_args args) {
	pthread_mutex_lock(&turn);
	job.run = run, job.args = args;
	sem_post(&asked);
	await(&answered);
	int result = job.result;
	pthread_mutex_unlock(&turn);
	return result;
}

static void *serve_one(void *one) {
	struct job *own = one;
	own->result = own->run(own->args);
	return NULL;
}

// A thread shares the credentials and the signal mask of the one that starts it.
static int start_one(struct xv_args x) { return pthread_create(x.object, NULL, serve_one, x.a); }

int xv_beside_thread(int (*run)(struct xv_args), struct xv_args args) {
	struct job own = {run, args};
	pthread_t thread;
	int err = xv_on_thread(start_one, (struct xv_args){&thread, &own});
	if (err)
		return err;
	pthread_join(thread, NULL);
	return own.result;
}
