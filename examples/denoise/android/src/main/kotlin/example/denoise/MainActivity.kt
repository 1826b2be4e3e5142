package example.denoise

import android.Manifest.permission.RECORD_AUDIO
import android.app.Activity
import android.content.pm.PackageManager.PERMISSION_GRANTED
import android.os.Bundle
import android.widget.Button
import android.widget.Toast
import kotlin.concurrent.thread

class MainActivity : Activity() {
    private lateinit var button: Button
    private var listener: Thread? = null

    override fun onCreate(savedInstanceState: Bundle?) {
        super.onCreate(savedInstanceState)
        button = Button(this)
        button.keepScreenOn = true
        button.setOnClickListener {
            when {
                listener != null -> stop()
                checkSelfPermission(RECORD_AUDIO) == PERMISSION_GRANTED -> start()
                else -> requestPermissions(arrayOf(RECORD_AUDIO), 0)
            }
        }
        setContentView(button)
        stop()
    }

    override fun onRequestPermissionsResult(requestCode: Int, permissions: Array<out String>, results: IntArray) {
        if (results.firstOrNull() == PERMISSION_GRANTED) start() else tell("The app needs the microphone")
    }

    /** Android gives an app in the background only silence. */
    override fun onStop() {
        stop()
        super.onStop()
    }

    private fun start() {
        button.text = "Stop"
        listener = thread {
            val problem = runCatching(::listen).exceptionOrNull()
            val ended = Thread.currentThread()
            runOnUiThread {
                if (listener === ended) stop()
                if (problem != null) tell(problem.toString())
            }
        }
    }

    /** It waits for the hop in hand, so that the microphone is free for the next start. */
    private fun stop() {
        listener?.interrupt()
        listener?.join()
        listener = null
        button.text = "Put on headphones, and tap to listen"
    }

    private fun tell(text: String) = Toast.makeText(this, text, Toast.LENGTH_LONG).show()
}
