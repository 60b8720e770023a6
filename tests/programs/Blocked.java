import java.io.IOException;
import java.util.concurrent.locks.LockSupport;

/**
 * The thread "waiter" blocks on a monitor a known number of times for each line on stdin. Prints
 * "ready", and "done" after each round.
 *
 * Usage: java Blocked TIMES
 */
public class Blocked {
    static final Object MONITOR = new Object();
    static volatile boolean held;

    static void enter() {
        while (true) {
            while (!held) LockSupport.park();
            synchronized (MONITOR) {
                held = false;
            }
        }
    }

    public static void main(String[] args) throws IOException, InterruptedException {
        Thread waiter = new Thread(Blocked::enter, "waiter");
        waiter.setDaemon(true);
        waiter.start();
        System.out.println("ready");
        while (System.in.read() != -1) {
            for (int i = Integer.parseInt(args[0]); i > 0; i--) {
                while (waiter.getState() != Thread.State.WAITING) Thread.sleep(1);
                synchronized (MONITOR) {
                    held = true;
                    LockSupport.unpark(waiter);
                    while (waiter.getState() != Thread.State.BLOCKED) Thread.sleep(1);
                    Thread.sleep(3);
                }
                while (held) Thread.sleep(1);
            }
            System.out.println("done");
        }
    }
}
