import java.io.IOException;

/**
 * Keeps one thread busy in Spin.work. Prints "ready", and "done" at the end of stdin.
 *
 * Usage: java Spin [SECONDS [EXIT_STATUS]]   (with SECONDS it ends by itself, and ignores stdin)
 */
public class Spin {
    static volatile long sink = 1;

    static void work() {
        for (long x = 1;; sink = x) {
            for (long i = 0; i < 1000000; i++) x = x * 31 + (x >>> 7);
        }
    }

    public static void main(String[] args) throws IOException, InterruptedException {
        Thread worker = new Thread(Spin::work, "spin-pool-7");
        worker.setDaemon(true);
        worker.start();
        System.out.println("ready");
        if (args.length > 0) {
            Thread.sleep((long) (Double.parseDouble(args[0]) * 1000));
        } else {
            while (System.in.read() != -1) continue;
        }
        System.out.println("done");
        System.exit(args.length > 1 ? Integer.parseInt(args[1]) : 0);
    }
}
