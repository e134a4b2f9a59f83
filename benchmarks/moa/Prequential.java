import com.yahoo.labs.samoa.instances.Instance;
import java.lang.management.ManagementFactory;
import java.lang.management.ThreadMXBean;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import moa.classifiers.Classifier;
import moa.options.ClassOption;
import moa.options.OptionHandler;
import moa.streams.ArffFileStream;

/** Test-then-train for a MOA learner. Arguments: ARFF file, label delay, learner.
 * It prints its votes for each row, and last its CPU seconds. */
public class Prequential {
    private static final ThreadMXBean THREADS = ManagementFactory.getThreadMXBean();
    private static final double WARM_UP_SECONDS = 1.5;

    public static void main(String[] arguments) throws Exception {
        ArffFileStream stream = new ArffFileStream(arguments[0], -1);
        List<Instance> rows = new ArrayList<>();
        while (stream.hasMoreInstances()) {
            rows.add(stream.nextInstance().getData());
        }
        int delay = Integer.parseInt(arguments[1]);
        // The JIT compiles during the warm-up. Its threads and the collector's are never counted.
        double warmUntil = seconds() + WARM_UP_SECONDS;
        while (seconds() < warmUntil) {
            run(arguments[2], stream, rows.subList(0, Math.min(500, rows.size())), delay);
        }
        double start = seconds();
        double[][] votes = run(arguments[2], stream, rows, delay);
        double spent = seconds() - start;
        StringBuilder lines = new StringBuilder();
        for (double[] own : votes) {
            lines.append(Arrays.toString(own)).append('\n');
        }
        System.out.println(lines.append(spent));
    }

    private static double[][] run(String name, ArffFileStream stream, List<Instance> rows, int delay)
            throws Exception {
        Classifier learner = (Classifier) ClassOption.cliStringToObject(name, Classifier.class, null);
        ((OptionHandler) learner).prepareForUse();
        learner.setModelContext(stream.getHeader());
        double[][] votes = new double[rows.size()][];
        for (int at = 0; at < rows.size(); at++) {
            votes[at] = new double[0];
            try {
                votes[at] = learner.getVotesForInstance(rows.get(at)).clone();
                if (at >= delay) {
                    learner.trainOnInstance(rows.get(at - delay).copy());
                }
            } catch (NullPointerException error) {
                // The boosted trees fail on a category that a split has no branch for.
            }
        }
        return votes;
    }

    private static double seconds() {
        return THREADS.getCurrentThreadCpuTime() / 1e9;
    }
}
