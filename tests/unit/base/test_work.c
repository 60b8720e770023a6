#include "unit.h"

#include <semaphore.h>
#include <signal.h>
#include <stdbool.h>

#include "base/work.h"

struct job {
	struct work work;
	sem_t *gate; // to wait at, if any
	pthread_t ran_on, done_on;
	bool signals_blocked;
	int times_done;
};

static struct event_base *loop;
static struct work_pool *pool;

static int setup(void **state)
{
	struct error err;
	loop = event_base_new();
	return work_pool_create(loop, &pool, &err);
}

static int teardown(void **state)
{
	work_pool_destroy(pool);
	event_base_free(loop);
	return 0;
}

static void run_job(struct work *work)
{
	struct job *job = CONTAINER_OF(work, struct job, work);
	sigset_t mask;
	pthread_sigmask(SIG_BLOCK, NULL, &mask);
	job->signals_blocked = sigismember(&mask, SIGTERM);
	job->ran_on = pthread_self();
	if (job->gate)
		sem_wait(job->gate);
}

static void finish_job(struct work *work)
{
	struct job *job = CONTAINER_OF(work, struct job, work);
	job->done_on = pthread_self();
	job->times_done++;
}

static void submit(struct job *job, sem_t *gate)
{
	*job = (struct job){ .work = { .run = run_job, .done = finish_job }, .gate = gate };
	work_submit(pool, &job->work);
}

static void run_until_pending(size_t count)
{
	while (work_pool_pending(pool) > count)
		assert_ok(event_base_loop(loop, EVLOOP_ONCE));
}

static void runs_on_a_worker_and_finishes_on_the_loop(void **state)
{
	struct job job;
	submit(&job, NULL);
	assert_int_equal(job.times_done, 0);
	run_until_pending(0);
	assert_false(pthread_equal(job.ran_on, pthread_self()));
	assert_true(pthread_equal(job.done_on, pthread_self()));
	assert_true(job.signals_blocked);
}

static void stuck_jobs_delay_no_other(void **state)
{
	sem_t gate;
	sem_init(&gate, 0, 0);
	struct job stuck[8], quick;
	for (size_t i = 0; i < ARRAY_SIZE(stuck); i++)
		submit(&stuck[i], &gate);
	submit(&quick, NULL);
	run_until_pending(ARRAY_SIZE(stuck));
	assert_int_equal(quick.times_done, 1);

	for (size_t i = 0; i < ARRAY_SIZE(stuck); i++)
		sem_post(&gate);
	run_until_pending(0);
}

static void more_jobs_than_threads_each_finish_once(void **state)
{
	sem_t gate;
	sem_init(&gate, 0, 0);
	static struct job jobs[400];
	for (size_t i = 0; i < ARRAY_SIZE(jobs); i++)
		submit(&jobs[i], &gate);
	for (size_t i = 0; i < ARRAY_SIZE(jobs); i++)
		sem_post(&gate);
	run_until_pending(0);
	for (size_t i = 0; i < ARRAY_SIZE(jobs); i++)
		assert_int_equal(jobs[i].times_done, 1);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(runs_on_a_worker_and_finishes_on_the_loop),
		cmocka_unit_test(stuck_jobs_delay_no_other),
		cmocka_unit_test(more_jobs_than_threads_each_finish_once),
	};
	return cmocka_run_group_tests(tests, setup, teardown);
}
