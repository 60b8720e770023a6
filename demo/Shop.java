import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Random;

/** A small shop with something to show in each kind of profile. Usage: java Shop SECONDS */
public class Shop {
    static final Object INVENTORY = new Object();
    static volatile long sink;

    /** cpu: sorts the whole catalogue for every search. */
    static void rankProducts(Random random) {
        List<Integer> scores = new ArrayList<>();
        for (int i = 0; i < 20000; i++) scores.add(random.nextInt());
        Collections.sort(scores);
        sink = scores.get(0);
    }

    /** alloc: copies the receipt for every line that it adds. */
    static void renderReceipt() {
        String receipt = "";
        for (int item = 0; item < 300; item++) receipt += "item " + item + "\n";
        sink = receipt.length();
    }

    /** wall: waits for a slow partner. */
    static void callWarehouse() throws InterruptedException {
        Thread.sleep(8);
    }

    /** lock: holds the inventory while it waits. */
    static void reserveStock() throws InterruptedException {
        synchronized (INVENTORY) {
            callWarehouse();
        }
    }

    static void serveCustomers() {
        Random random = new Random();
        try {
            for (;;) {
                rankProducts(random);
                reserveStock();
                renderReceipt();
            }
        } catch (InterruptedException e) {
            Thread.currentThread().interrupt();
        }
    }

    public static void main(String[] args) throws InterruptedException {
        for (int i = 1; i <= 4; i++) {
            Thread till = new Thread(Shop::serveCustomers, "till-" + i);
            till.setDaemon(true);
            till.start();
        }
        Thread.sleep((long) (Double.parseDouble(args[0]) * 1000));
    }
}
