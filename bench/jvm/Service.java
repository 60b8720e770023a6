import java.io.IOException;
import java.util.HashMap;
import java.util.Map;

/** What bench/jvm_cost.py profiles. It answers each line on stdin with the requests served so far. */
public class Service {
    static volatile long served;
    static volatile long sink;

    static long hash(long x) {
        for (int i = 0; i < 20000; i++) x = (x ^ x >>> 31) * 0x9e3779b97f4a7c15L + i;
        return x;
    }

    static long serve(long id, boolean allocates) {
        long sum = hash(id);
        if (!allocates) return sum;
        Map<Integer, long[]> session = new HashMap<>();
        for (int i = 0; i < 32; i++) session.put(i, new long[16]);
        return sum + session.get((int) id & 31).length;
    }

    public static void main(String[] args) throws IOException {
        boolean allocates = args.length > 0;
        Thread worker = new Thread(() -> {
            for (;;) sink = serve(served++, allocates);
        });
        worker.setDaemon(true);
        worker.start();
        while (System.in.read() != -1) System.out.println(served);
    }
}
