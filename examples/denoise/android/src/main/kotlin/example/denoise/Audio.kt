package example.denoise

import android.annotation.SuppressLint
import android.media.AudioFormat
import android.media.AudioRecord
import android.media.AudioTrack
import android.media.MediaRecorder
import android.os.Process

private const val PCM = AudioFormat.ENCODING_PCM_16BIT

private fun format(channel: Int) =
    AudioFormat.Builder().setSampleRate(RATE).setEncoding(PCM).setChannelMask(channel).build()

/** With room for a few hops, so that one late call is not heard. */
private fun bufferBytes(least: Int) = maxOf(least, 4 * HOP * Short.SIZE_BYTES)

@SuppressLint("MissingPermission") // MainActivity asks for it first
private fun microphone() =
    AudioRecord.Builder()
        // This source has no noise suppression or gain control of the phone's own.
        .setAudioSource(MediaRecorder.AudioSource.VOICE_RECOGNITION)
        .setAudioFormat(format(AudioFormat.CHANNEL_IN_MONO))
        .setBufferSizeInBytes(bufferBytes(AudioRecord.getMinBufferSize(RATE, AudioFormat.CHANNEL_IN_MONO, PCM)))
        .build()

private fun speaker() =
    AudioTrack.Builder()
        .setAudioFormat(format(AudioFormat.CHANNEL_OUT_MONO))
        .setBufferSizeInBytes(bufferBytes(AudioTrack.getMinBufferSize(RATE, AudioFormat.CHANNEL_OUT_MONO, PCM)))
        .build()

/** Plays what the microphone hears, without its noise, until this thread is interrupted. */
fun listen() {
    Process.setThreadPriority(Process.THREAD_PRIORITY_AUDIO)
    val microphone = microphone()
    try {
        val speaker = speaker()
        try {
            microphone.startRecording()
            check(microphone.recordingState == AudioRecord.RECORDSTATE_RECORDING) { "The microphone is busy" }
            speaker.play()
            denoise(
                { samples, offset, count -> if (Thread.interrupted()) 0 else microphone.read(samples, offset, count) },
                { samples, offset, count -> speaker.write(samples, offset, count) },
            )
        } finally {
            speaker.release()
        }
    } finally {
        microphone.release()
    }
}
