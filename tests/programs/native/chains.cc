// The chains of chains.c, through a virtual call, a template and a namespace.
#include "chains.h"

namespace shop
{

FRAME uint64_t spin(uint64_t n)
{
	return churn(n, n);
}

struct Job {
	virtual ~Job() = default;
	virtual uint64_t run(uint64_t n) const = 0;
};

struct Heavy : Job {
	FRAME uint64_t inner(uint64_t n) const
	{
		return spin(6 * n) + 1;
	}
	FRAME uint64_t run(uint64_t n) const override
	{
		return inner(n) + 2;
	}
};

template <int Weight> FRAME uint64_t weighted(uint64_t n)
{
	return spin(Weight * n) + 3;
}

FRAME uint64_t medium(uint64_t n)
{
	return weighted<3>(n) + 4;
}

FRAME uint64_t light(uint64_t n)
{
	return spin(n) + 5;
}

volatile uint64_t sink;

FRAME void mix(const Job &job)
{
	uint64_t n = jitter();
	sink = job.run(n) + medium(n) + light(n);
}

} // namespace shop

int main(int argc, char **argv)
{
	shop::Job *job = new shop::Heavy;
	shift shift = shift_begin(argc > 1 ? argv[1] : "0");
	while (shift_goes_on(&shift))
		shop::mix(*job);
	shift_end(&shift);
	delete job;
}
