// A small image service, to show native stacks. Usage: thumbnails SECONDS
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define SIDE 512
#define KEEP_FRAME __attribute__((noinline))

static uint8_t image[SIDE][SIDE], blurred[SIDE][SIDE];

KEEP_FRAME static void fetch_image(void)
{
	nanosleep(&(struct timespec){ .tv_nsec = 20000000 }, NULL);
	for (int y = 0; y < SIDE; y++) {
		for (int x = 0; x < SIDE; x++)
			image[y][x] = (uint8_t)random();
	}
}

KEEP_FRAME static void blur(void)
{
	for (int y = 0; y < SIDE; y++) {
		for (int x = 0; x < SIDE; x++) {
			unsigned sum = 0;
			for (int i = 0; i < 25; i++)
				sum += image[(y + i / 5) % SIDE][(x + i % 5) % SIDE];
			blurred[y][x] = sum / 25;
		}
	}
}

static int compare_pixels(const void *a, const void *b)
{
	return memcmp(a, b, 1);
}

/** Its callback is reached through libc, which has no frame pointers. */
KEEP_FRAME static int median_brightness(void)
{
	qsort(blurred, SIDE * SIDE / 4, 1, compare_pixels);
	return blurred[SIDE / 8][0];
}

int main(int argc, char **argv)
{
	time_t end = time(NULL) + (argc > 1 ? strtol(argv[1], NULL, 10) : 20);
	int brightness = 1;
	while (brightness && time(NULL) < end) {
		fetch_image();
		blur();
		brightness = median_brightness();
	}
	return 0;
}
