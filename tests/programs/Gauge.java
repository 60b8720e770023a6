import java.io.IOException;
import java.lang.management.ManagementFactory;
import java.lang.management.MemoryPoolMXBean;
import java.util.concurrent.locks.LockSupport;
import java.util.concurrent.locks.ReentrantLock;

/**
 * Allocates and contends for locks, at little cost in CPU. Prints "ready", and for each line on
 * stdin "used METASPACE CODE_CACHE" in bytes.
 */
public class Gauge {
    static final ReentrantLock LOCK = new ReentrantLock();
    static volatile Object escape;

    static void contend() {
        while (true) {
            synchronized (Gauge.class) {
                LockSupport.parkNanos(2000000);
            }
            LOCK.lock();
            LockSupport.parkNanos(2000000);
            LOCK.unlock();
            escape = new byte[100000];
        }
    }

    static long used(String kind) {
        long bytes = 0;
        for (MemoryPoolMXBean pool : ManagementFactory.getMemoryPoolMXBeans()) {
            if (pool.getName().startsWith(kind)) bytes += pool.getUsage().getUsed();
        }
        return bytes;
    }

    public static void main(String[] args) throws IOException {
        for (int i = 0; i < 4; i++) {
            Thread worker = new Thread(Gauge::contend);
            worker.setDaemon(true);
            worker.start();
        }
        System.out.println("ready");
        while (System.in.read() != -1) {
            System.out.println("used " + used("Metaspace") + " " + used("Code"));
        }
    }
}
