import java.io.IOException;

/**
 * Blocks on a monitor in Blocked.enter a known number of times, for each line on stdin. Prints
 * "ready", and "done" after each round.
 *
 * Usage: java Blocked TIMES
 */
public class Blocked {
    static final Object MONITOR = new Object();
    static int entries;

    static void enter() {
        synchronized (MONITOR) {
            entries++;
        }
    }

    public static void main(String[] args) throws IOException, InterruptedException {
        System.out.println("ready");
        while (System.in.read() != -1) {
            for (int i = Integer.parseInt(args[0]); i > 0; i--) {
                Thread waiter = new Thread(Blocked::enter);
                synchronized (MONITOR) {
                    waiter.start();
                    while (waiter.getState() != Thread.State.BLOCKED) Thread.sleep(1);
                    Thread.sleep(3);
                }
                waiter.join();
            }
            System.out.println("done");
        }
    }
}
