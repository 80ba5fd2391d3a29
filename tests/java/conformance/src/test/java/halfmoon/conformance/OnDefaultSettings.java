package halfmoon.conformance;

import java.lang.annotation.Retention;
import java.lang.annotation.RetentionPolicy;
import org.junit.jupiter.api.Tag;

/** Runs a case on a second broker, which was given no settings. */
@Retention(RetentionPolicy.RUNTIME)
@Tag(OnDefaultSettings.TAG)
@interface OnDefaultSettings {
  String TAG = "default-settings";
}
