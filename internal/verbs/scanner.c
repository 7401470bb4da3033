//go:build rdma && linux && cgo

// librdmacm 44 sorts its devices by the low 32 bits of the difference of their addresses.
// malloc gives each thread an arena of its own, and arenas lie far apart, so a device that
// another thread discovers later breaks the order: the library then forgets devices that
// exist, and deadlocks once it has forgotten all. Go calls from any thread, so every call
// that may discover a device is passed to this one.

#include "binding.h"

#include <pthread.h>
#include <semaphore.h>
#include <signal.h>

static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;
static sem_t asked, answered;
static struct {
	int (*run)(void *, void *);
	void *a, *b;
	int result;
} job;

static void await(sem_t *sem) {
	while (sem_wait(sem))
		;
}

static void *serve(void *unused) {
	for (;;) {
		await(&asked);
		job.result = job.run(job.a, job.b);
		sem_post(&answered);
	}
	return unused;
}

int xv_start_scanner(void) {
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

int xv_on_scanner(int (*run)(void *, void *), void *a, void *b) {
	pthread_mutex_lock(&turn);
	job.run = run, job.a = a, job.b = b;
	sem_post(&asked);
	await(&answered);
	int result = job.result;
	pthread_mutex_unlock(&turn);
	return result;
}
