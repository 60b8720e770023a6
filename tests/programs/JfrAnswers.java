import java.io.BufferedOutputStream;
import java.io.IOException;
import java.io.PrintStream;
import java.nio.file.Files;
import java.nio.file.Path;

/**
 * Runs JfrOracle on many gzipped recordings in one JVM.
 *
 * Usage: java JfrAnswers FOLDER FILE...      Writes FOLDER/FILE.TYPE for each file the JDK can read.
 */
public class JfrAnswers {
    public static void main(String[] args) throws IOException {
        for (int i = 1; i < args.length; i++) {
            Path file = Path.of(args[i]);
            JfrOracle oracle = new JfrOracle();
            try {
                oracle.read(JfrOracle.gunzip(file));
            } catch (IOException | RuntimeException | InternalError e) {
                System.err.println(file + ": " + e);
                continue;
            }
            for (String type : new String[] {"cpu", "wall", "alloc", "lock"}) {
                Path answer = Path.of(args[0], file.getFileName() + "." + type);
                try (PrintStream out =
                        new PrintStream(new BufferedOutputStream(Files.newOutputStream(answer)))) {
                    oracle.print(type, out);
                }
            }
        }
    }
}
