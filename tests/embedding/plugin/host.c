/* Loads the plugin, has its tasks call back into C, and checks that the host's own state survives. */

#include <assert.h>
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum { TERMS = 1000, PAGE = 4096 };

static _Thread_local int is_host_thread;
static volatile sig_atomic_t faults;
static char *page;

/* As a garbage collector's write barrier would. */
static void unprotect(int signal, siginfo_t *info, void *context) {
    (void)signal, (void)context;
    if (info->si_addr != page) abort();
    faults++;
    mprotect(page, PAGE, PROT_READ | PROT_WRITE);
}

static void fault(void) {
    assert(mprotect(page, PAGE, PROT_NONE) == 0);
    *(volatile char *)page = 1;
}

/* Runs in a task, with the C library's heap and the host's thread-locals. */
static uint64_t term(uint64_t index) {
    assert(!is_host_thread);
    if (index == TERMS) fault();
    char *digits = malloc(32);
    snprintf(digits, 32, "%lu", index);
    uint64_t value = strtoul(digits, NULL, 10);
    free(digits);
    return value;
}

static void *use_plugin(void *path) {
    is_host_thread = 1;
    void *plugin = dlopen(path, RTLD_NOW);
    if (!plugin) {
        fprintf(stderr, "%s\n", dlerror());
        exit(1);
    }
    uint64_t (*sum)(uint64_t, uint64_t (*)(uint64_t)) = dlsym(plugin, "plugin_sum");
    assert(sum && sum(TERMS, term) == TERMS * (TERMS + 1) / 2);
    assert(is_host_thread);
    assert(dlclose(plugin) == 0);
    return NULL;
}

int main(int count, char **arguments) {
    assert(count == 2);
    page = mmap(NULL, PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    struct sigaction action = {.sa_sigaction = unprotect, .sa_flags = SA_SIGINFO};
    assert(page != MAP_FAILED && sigaction(SIGSEGV, &action, NULL) == 0);

    use_plugin(arguments[1]);
    pthread_t thread;
    assert(pthread_create(&thread, NULL, use_plugin, arguments[1]) == 0);
    assert(pthread_join(thread, NULL) == 0);

    /* Both go through handlers in the library, which has been closed. */
    fault();
    assert(setuid(getuid()) == 0);
    assert(faults == 3);
    return 0;
}
