// Which binaries are open, so that processes that map the same file share one.
#include <pthread.h>
#include <sys/resource.h>
#include <utlist.h>

#include "base/clock.h"
#include "base/text.h"
#include "discovery/in_root.h"
#include "symbols/binary_private.h"
#include "symbols/mapped_file.h"

#define N_BUCKETS 512
#define MAX_OPEN_FILES 8192
#define MAX_UNUSED 128
#define MAX_UNUSED_NS (60 * NS_PER_SEC)
#define GO_CACHE_BITS 12

struct entry {
	struct entry *next;
	struct binary *binary;
	dev_t device; // these two as the mapping has them
	ino_t inode;
	struct stat st; // zeros if no file was found
	int64_t used_at;
};

struct go_answer {
	uint64_t serial, address;
	struct go_frame frame;
	bool found;
};

struct binary_store {
	size_t max_bytes;
	pthread_mutex_t lock; // never held while a file is read
	struct entry *buckets[N_BUCKETS];
	size_t n_open;
	struct go_answer go_cache[1 << GO_CACHE_BITS];
};

int binary_store_create(size_t max_bytes, struct binary_store **ret, struct error *err)
{
	struct binary_store *store = calloc(1, sizeof(*store));
	if (!store)
		return error_set(err, ENOMEM, "cannot keep track of binaries");
	store->max_bytes = max_bytes;
	pthread_mutex_init(&store->lock, NULL);
	*ret = store;
	return 0;
}

size_t binary_store_max_bytes(const struct binary_store *store)
{
	return store->max_bytes;
}

/** Release what only the store refers to and was last used before a time. Returns how many stay. */
static size_t release_unused(struct binary_store *store, int64_t before)
{
	int64_t now = clock_monotonic();
	struct entry *released = NULL, *entry, *next;
	size_t n_kept = 0;
	pthread_mutex_lock(&store->lock);
	for (size_t i = 0; i < N_BUCKETS; i++) {
		LL_FOREACH_SAFE(store->buckets[i], entry, next) {
			if (entry->binary->refs > 1) {
				entry->used_at = now;
			} else if (entry->used_at >= before) {
				n_kept++;
			} else {
				store->n_open -= entry->binary->elf.fd >= 0;
				LL_DELETE(store->buckets[i], entry);
				LL_PREPEND(released, entry);
			}
		}
	}
	pthread_mutex_unlock(&store->lock);

	// Closing a deleted file frees its blocks, which can take a while.
	LL_FOREACH_SAFE(released, entry, next) {
		binary_unref(entry->binary);
		free(entry);
	}
	return n_kept;
}

void binary_store_destroy(struct binary_store *store)
{
	if (!store)
		return;
	release_unused(store, INT64_MAX);
	pthread_mutex_destroy(&store->lock);
	free(store);
}

void binary_store_tidy(struct binary_store *store)
{
	int64_t now = clock_monotonic(), age = MAX_UNUSED_NS;
	while (release_unused(store, now - age) > MAX_UNUSED && age)
		age /= 2;
}

static bool same_time(struct timespec a, struct timespec b)
{
	return a.tv_sec == b.tv_sec && a.tv_nsec == b.tv_nsec;
}

static bool same_contents(const struct stat *a, const struct stat *b)
{
	return a->st_ino == b->st_ino && a->st_size == b->st_size &&
	       same_time(a->st_mtim, b->st_mtim);
}

/** No user can set the change time, so it tells a rewritten file or a reused inode from the old. */
static bool same_version(const struct stat *a, const struct stat *b)
{
	return same_contents(a, b) && same_time(a->st_ctim, b->st_ctim);
}

static bool is_same_file(const struct entry *entry, const struct entry *wanted)
{
	// Failures that lie in the moment rather than in the file are not remembered.
	return (!entry->binary->failure || entry->binary->failure == ENOEXEC) &&
	       entry->st.st_dev == wanted->st.st_dev && same_version(&entry->st, &wanted->st);
}

/** Each container of an image sees the image's files on a device of its own. */
static bool is_same_in_other_mount(const struct entry *entry, const struct entry *wanted)
{
	const char *build_id = wanted->binary->elf.build_id;
	return build_id[0] && str_eq(build_id, entry->binary->elf.build_id) &&
	       same_version(&entry->st, &wanted->st);
}

/** An inode that is held open is not reused. */
static bool is_held_open(const struct entry *entry, const struct entry *wanted)
{
	return entry->device == wanted->device && entry->binary->elf.fd >= 0;
}

static bool is_same_failure(const struct entry *entry, const struct entry *wanted)
{
	return wanted->binary->failure && entry->binary->failure == wanted->binary->failure &&
	       same_version(&entry->st, &wanted->st);
}

/** The newest match, with a new reference. It may also give the file's status when it was read. */
static struct binary *find(struct binary_store *store, const char *path, const struct entry *wanted,
			   bool (*matches)(const struct entry *, const struct entry *),
			   struct stat *ret_st)
{
	struct binary *found = NULL;
	struct entry *entry;
	pthread_mutex_lock(&store->lock);
	LL_FOREACH(store->buckets[wanted->inode % N_BUCKETS], entry) {
		if (entry->inode == wanted->inode && matches(entry, wanted) &&
		    str_eq(entry->binary->path, path)) {
			entry->used_at = wanted->used_at;
			found = binary_ref(entry->binary);
			if (ret_st)
				*ret_st = entry->st;
			break;
		}
	}
	pthread_mutex_unlock(&store->lock);
	return found;
}

/** For a file that is out of this process's reach, but was opened for another. */
static struct binary *find_held(struct binary_store *store, const char *path,
				const struct entry *wanted)
{
	struct stat then, now;
	struct binary *held = find(store, path, wanted, is_held_open, &then);
	if (held && fstat(held->elf.fd, &now) == 0 && same_contents(&then, &now))
		return held;
	binary_unref(held);
	return NULL;
}

/** Takes the new binary's reference, and returns one to it or to its equal. */
static struct binary *add(struct binary_store *store, const struct entry *fresh)
{
	struct binary *binary = fresh->binary;
	struct binary *known =
		find(store, binary->path, fresh,
		     binary->failure ? is_same_failure : is_same_in_other_mount, NULL);
	struct entry *entry = known ? NULL : malloc(sizeof(*entry));
	if (!entry) {
		binary_unref(binary);
		return known;
	}
	*entry = *fresh;
	binary_ref(binary);
	pthread_mutex_lock(&store->lock);
	LL_PREPEND(store->buckets[entry->inode % N_BUCKETS], entry);
	store->n_open += binary->elf.fd >= 0;
	pthread_mutex_unlock(&store->lock);
	return binary;
}

static bool is_full(struct binary_store *store)
{
	// The agent raises its limit after the store is made.
	struct rlimit files = { .rlim_cur = 1024 };
	getrlimit(RLIMIT_NOFILE, &files);
	pthread_mutex_lock(&store->lock);
	bool full = store->n_open >= MIN(files.rlim_cur / 2, MAX_OPEN_FILES);
	pthread_mutex_unlock(&store->lock);
	return full;
}

static int open_within_limit(struct binary_store *store, int path_fd)
{
	if (is_full(store))
		release_unused(store, INT64_MAX);
	return is_full(store) ? -EMFILE : reopen_regular(path_fd);
}

struct binary *binary_store_get(struct binary_store *store, const struct file_origin *origin,
				const struct mapping *mapping)
{
	struct entry wanted = {
		.device = mapping->device,
		.inode = mapping->inode,
		.used_at = clock_monotonic(),
	};
	// A 32-bit process has another vDSO, and has it at a 32-bit address.
	bool is_vdso = str_eq(mapping->path, VDSO_PATH) && mapping->start > UINT32_MAX;
	struct stat st;
	CLEANUP(closep) int path_fd = is_vdso ? -1 : mapped_file_find(origin, mapping, &st);
	if (path_fd >= 0)
		wanted.st = st;
	struct binary *known = is_vdso || path_fd >= 0
				       ? find(store, mapping->path, &wanted, is_same_file, NULL)
				       : find_held(store, mapping->path, &wanted);
	if (known)
		return known;

	wanted.binary = binary_create(store, mapping->path);
	if (!wanted.binary)
		return NULL;
	if (is_vdso)
		binary_load_vdso(wanted.binary);
	else
		binary_load_file(wanted.binary,
				 path_fd < 0 ? path_fd : open_within_limit(store, path_fd),
				 wanted.st.st_size);
	return add(store, &wanted);
}

bool binary_go_frame(struct binary *binary, uint64_t address, struct go_frame *ret)
{
	if (!binary->layout.is_go)
		return false;
	struct binary_store *store = binary->store;
	uint64_t hash = (address + (binary->serial << 32)) * UINT64_C(0x9e3779b97f4a7c15);
	struct go_answer *slot = &store->go_cache[hash >> (64 - GO_CACHE_BITS)];
	pthread_mutex_lock(&store->lock);
	struct go_answer answer = *slot;
	pthread_mutex_unlock(&store->lock);

	if (answer.serial != binary->serial || answer.address != address) {
		answer = (struct go_answer){ binary->serial, address };
		answer.found = go_table_frame(&binary->go, &binary->elf, address, &answer.frame);
		pthread_mutex_lock(&store->lock);
		*slot = answer;
		pthread_mutex_unlock(&store->lock);
	}
	*ret = answer.frame;
	return answer.found;
}
