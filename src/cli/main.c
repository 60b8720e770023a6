#include <stdio.h>

#include "build_info.h"

int main(void)
{
	puts("stoker " STOKER_VERSION);
	return 0;
}
