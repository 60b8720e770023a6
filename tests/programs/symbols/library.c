// A library with each kind of symbol that needs a rule of its own. Build with
// -fno-toplevel-reorder.
#include <stdlib.h>
#include <unistd.h>

int before_gap(int n);
int after_gap(int n);
int grab(int n);
void *get_free(void);

int before_gap(int n)
{
	return n + getpid();
}

__attribute__((noinline)) static int internal(int n)
{
	return n * getppid();
}

int after_gap(int n)
{
	return internal(n) + 1;
}

int __library_grab(int n);
int __library_grab(int n)
{
	return n - 7;
}
__attribute__((weak, alias("__library_grab"))) int grab(int n);

__attribute__((used)) static int cloned(int n) __asm__("cloned.isra.0.cold");
static int cloned(int n)
{
	return n ^ 5;
}

// Taking a function's address moves its stub to another section.
void *get_free(void)
{
	free(getenv("HOME"));
	return free;
}

__asm__(".text\n"
	".globl label\n"
	"label: .fill 16\n"
	".type outer, %function\n"
	"outer: .fill 16\n"
	".type inner, %function\n"
	"inner: .fill 16\n"
	".size inner, 16\n"
	".fill 16\n"
	".size outer, 48\n"
	".fill 16\n");
