package example.denoise

import java.io.IOException
import kotlin.math.roundToInt
import mobilegemm.DenoiseModel

const val RATE = 16000
const val HOP = DenoiseModel.INPUT_MIX_SIZE
private const val FULL_SCALE = 32768f

/**
 * Reads or writes up to `count` samples, as AudioRecord and AudioTrack do. It returns how many it
 * moved, or 0 once it has stopped, or a negative error code.
 */
fun interface Transfer {
    fun move(samples: ShortArray, offset: Int, count: Int): Int
}

/** Returns false if it stops before the whole hop has moved. */
private fun Transfer.moveAll(samples: ShortArray, action: String): Boolean {
    var done = 0
    while (done < samples.size) {
        val moved = move(samples, done, samples.size - done)
        if (moved < 0) throw IOException("$action failed with error $moved")
        if (moved == 0) return false
        done += moved
    }
    return true
}

/**
 * Moves mono audio from `source` to `sink` without its noise, until either stops. Each run has a new
 * instance of the model, and so starts from silence. Nothing is allocated after the first hop.
 */
fun denoise(source: Transfer, sink: Transfer) {
    val samples = ShortArray(HOP)
    val noisy = DenoiseModel.floats(HOP)
    val clean = DenoiseModel.floats(HOP)
    DenoiseModel().use { model ->
        while (source.moveAll(samples, "Recording")) {
            for (n in 0 until HOP) noisy.put(n, samples[n] / FULL_SCALE)
            model.run(noisy, clean)
            for (n in 0 until HOP) {
                samples[n] = (clean[n] * FULL_SCALE).roundToInt().coerceIn(-32768, 32767).toShort()
            }
            if (!sink.moveAll(samples, "Playing")) break
        }
    }
}
