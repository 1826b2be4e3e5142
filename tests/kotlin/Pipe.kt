// Runs the app's audio logic on a file of 16-bit samples, with reads and writes of uneven lengths.
import example.denoise.Transfer
import example.denoise.denoise
import java.io.File
import java.io.IOException
import java.nio.ByteBuffer
import java.nio.ByteOrder
import java.nio.ShortBuffer
import kotlin.random.Random

fun shorts(bytes: ByteArray): ShortBuffer = ByteBuffer.wrap(bytes).order(ByteOrder.LITTLE_ENDIAN).asShortBuffer()

fun uneven(buffer: ShortBuffer, copy: ShortBuffer.(ShortArray, Int, Int) -> Unit): Transfer {
    val random = Random(buffer.capacity())
    return Transfer { samples, offset, count ->
        minOf(count, buffer.remaining(), random.nextInt(1, 300)).also { buffer.copy(samples, offset, it) }
    }
}

fun main(paths: Array<String>) {
    val noisy = File(paths[0]).readBytes()
    fun source() = uneven(shorts(noisy)) { samples, offset, count -> get(samples, offset, count) }
    fun cleaned(bytes: Int) = ByteArray(bytes).also {
        denoise(source(), uneven(shorts(it)) { samples, offset, count -> put(samples, offset, count) })
    }

    val whole = cleaned(noisy.size)
    File(paths[1]).writeBytes(whole)
    check(cleaned(3000).contentEquals(whole.copyOf(3000))) { "a second run, whose sink stops, differs" }

    val dead = Transfer { _, _, _ -> -6 }
    for ((source, sink) in listOf(dead to dead, source() to dead)) {
        println((runCatching { denoise(source, sink) }.exceptionOrNull() as IOException).message)
    }
}
